"""Stored ranges that are bound far beyond what a dispatch writes, which are put together and hashed on the device.

The faulty driver passes for a GPU, so with it lavapipe runs the shader that hashes. Under its own name, the host does.
"""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from blake3 import blake3

import tracetool
from device_cases import wild
from support import ROOT, glsl_kernel
from tracetool import toolchain
from tracetool.devices.base import RunOptions
from tracetool.devices.select import open_device
from tracetool.errors import TraceError
from tracetool.trace.blobs import BlobStore, Cover
from tracetool.trace.data import CHUNK_SIZE, InMemory, Zeros
from tracetool.trace.model import Buffer, Dispatch, Kernel, Memory, Shader, Trace
from tracetool.trace.writer import write_trace
from validation import validation_environment, validation_messages

HASH_SHADER = ROOT / "tracetool/devices/vulkan/blake3.spv"
WORDS = CHUNK_SIZE // 4
COUNT = 12 * WORDS + 5
COPY = """#version 450
layout(binding = 0) buffer D { uint d[]; };
layout(binding = 1) readonly buffer S { uint s[]; };
layout(push_constant) uniform P { uint to, from; };
void main() { d[to] = s[from] + 7u; }"""
EXACT = tracetool.CompareOptions(exact=True)


@pytest.fixture(scope="module", params=["lavapipe", "as a GPU", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    if request.param != "as a GPU":
        yield request.getfixturevalue(request.param)
        return
    with open_device(request.getfixturevalue("faulty_driver")) as opened:
        yield opened


@pytest.fixture
def store(tmp_path):
    return BlobStore(tmp_path)


def noise(count=COUNT, seed=0):
    return np.random.default_rng(seed).standard_normal(count, np.float32).view(np.uint32)


def copy(store, target, source, to, origin=0):
    """The dispatch, with both of its ranges in one allocation, and what it leaves."""
    result = target.copy()
    result[to] = (int(source[origin]) + 7) % 2**32
    before, after, read = (store.store(each.view(np.uint8)) for each in (target, result, source))
    memories = Memory(before, after, allocation=1), Memory(read, allocation=1, allocation_offset=1 << 30)
    buffers = tuple(Buffer(0, index, index, 0, each.size) for index, each in enumerate(memories))
    return Dispatch(glsl_kernel(COPY), (1, 1, 1), memories, buffers, np.uint32([to, origin]).tobytes()), result


def run_of(store, places, seed=0):
    """Each dispatch stores one word, from the word that the previous one stored."""
    content, dispatches = noise(seed=seed), []
    for origin, to in zip([0, *places], places, strict=False):
        dispatch, content = copy(store, content, content, to, origin)
        dispatches.append(dispatch)
    return dispatches


def unrecorded_store(dispatch, to):
    """It stores a word, though its recording says that nothing changed."""
    unchanged = replace(dispatch.memories[0], after=dispatch.memories[0].before)
    return replace(dispatch, push_constants=np.uint32([to, 0]).tobytes(), memories=(unchanged, dispatch.memories[1]))


def verdicts(device, dispatches):
    return [each.verdict for each in tracetool.replay(Trace(tuple(dispatches)), device, comparison=EXACT).dispatches]


def damage(folder, data, number):
    """Changes a byte in the middle of a chunk's frame, which for noise still decompresses."""
    frame = data.frame(number)
    [pack] = [each for each in (folder / "blobs").glob("*.pack") if frame in each.read_bytes()]
    with pack.open("r+b") as file:
        file.seek(pack.read_bytes().index(frame) + len(frame) // 4)
        file.write(bytes([frame[len(frame) // 4] ^ 1]))


def test_the_stored_shader_is_its_source(tmp_path):
    options = ["--target-env", "vulkan1.1", "-g0", "-o", tmp_path / "a.spv", HASH_SHADER.with_suffix(".comp")]
    subprocess.run([toolchain.program("glslang"), *options], check=True)
    assert (tmp_path / "a.spv").read_bytes() == HASH_SHADER.read_bytes()


def test_the_shader_hashes_as_blake3_does(device):
    content, kernel = noise(2 * WORDS + 800).view(np.uint8), Kernel(Shader(HASH_SHADER.read_bytes()))
    sizes = [
        1,
        3,
        63,
        64,
        65,
        1023,
        1024,
        1025,
        2048,
        3073,
        7 * 1024,
        129 * 1024 + 2,
        CHUNK_SIZE,
        2 * CHUNK_SIZE + 1027,
    ]
    memories, buffers = (
        (Memory(InMemory(content)), Memory(Zeros(80))),
        (Buffer(0, 0, 0, 0, content.size), Buffer(0, 1, 1, 0, 80)),
    )
    dispatches = [
        Dispatch(kernel, (-(-size // CHUNK_SIZE), 1, 1), memories, buffers, np.uint32([5, size, 1]).tobytes())
        for size in sizes
    ]
    for size, execution in zip(sizes, device.run_all(dispatches, RunOptions()), strict=True):
        part = content[20 : 20 + size].tobytes()
        expected = b"".join(blake3(part[at : at + CHUNK_SIZE]).digest(20) for at in range(0, size, CHUNK_SIZE))
        assert execution.outputs[1].read().tobytes() == (bytes(20) + expected).ljust(80, b"\0")


@pytest.mark.parametrize("stray", [3, 9 * WORDS + 1, COUNT - 1])
def test_a_write_that_the_recording_lacks_is_caught_anywhere_in_the_range(device, store, stray):
    first, second, third = run_of(store, [0, 5 * WORDS, COUNT - 2])
    result = tracetool.replay(Trace((first, second, unrecorded_store(second, stray), third)), device, comparison=EXACT)
    assert [each.verdict for each in result.dispatches] == ["identical", "identical", "mismatch", "identical"]
    [buffer] = result.dispatches[2].buffers
    assert (buffer.mismatched, buffer.first.index) == (1, stray)


def test_a_wrong_dispatch_does_not_spoil_those_that_read_its_output(device, store):
    dispatches = run_of(store, [0, 5 * WORDS, 5 * WORDS + 1, 7], seed=1)
    dispatches[1] = replace(dispatches[1], push_constants=np.uint32([5 * WORDS, 99]).tobytes())
    assert verdicts(device, dispatches) == ["identical", "mismatch", "identical", "identical"]


@pytest.mark.parametrize("to", [0, 4 * WORDS + 9, COUNT - 1])
def test_an_output_without_a_recording(device, store, to):
    dispatch, expected = copy(store, noise(), noise(seed=1), to, 17)
    output = device.run(dispatch.with_recording({}, None)).outputs[0]
    assert np.array_equal(output.read().view(np.uint32), expected)


@pytest.mark.parametrize(("lead", "tail"), [(4, 0), (2, 1), (0, 3)])
def test_ranges_that_start_and_end_anywhere(device, store, lead, tail):
    source, padded = noise(3 * WORDS), lambda words: np.pad(words.view(np.uint8), (lead, tail), constant_values=9)
    dispatch, expected = copy(store, noise(), source, 5, 1)
    target = Memory(store.store(padded(noise())), store.store(padded(expected)), allocation=1)
    buffers = (replace(dispatch.buffers[0], offset=lead), dispatch.buffers[1])
    shifted = replace(dispatch, memories=(target, dispatch.memories[1]), buffers=buffers)
    assert verdicts(device, [dispatch, shifted, unrecorded_store(shifted, COUNT - 1)]) == ["identical"] * 2 + [
        "mismatch"
    ]


def test_what_a_dispatch_wrote_is_not_read_from_the_trace(device, store, tmp_path):
    dispatches = run_of(store, [WORDS, 2 * WORDS, 3 * WORDS], seed=2)
    damage(tmp_path, dispatches[1].memories[0].after, 2)
    assert verdicts(device, dispatches) == ["identical"] * 3


@pytest.mark.parametrize("halves_are_there", [False, True])
def test_chunks_that_are_stored_as_splices(device, store, tmp_path, halves_are_there):
    first, content = copy(store, noise(seed=3 + halves_are_there), noise(), WORDS + 1)
    wide, shifted = content.view(np.uint8), content[100 : 100 + 4 * WORDS]
    covers = [Cover(wide[number * CHUNK_SIZE :][: 2 * CHUNK_SIZE], 400) for number in range(4)]
    names = store.store_chunks(list(shifted.view(np.uint8).reshape(4, -1)), covers)
    second, _ = copy(store, noise(), shifted, 0, WORDS - 99)
    assert len(second.memories[1].before.splices(names)) == 4
    if halves_are_there:  # Then they are not read.
        damage(tmp_path, first.memories[0].after, 1)
    dispatches = [first, second] if halves_are_there else [second]
    assert verdicts(device, dispatches) == ["identical"] * len(dispatches)


@pytest.mark.parametrize("memory", [0, 1])
def test_a_damaged_input_raises_at_its_dispatch(device, store, tmp_path, memory):
    good, bad = (
        copy(store, noise(seed=seed), noise(seed=seed + 1), 0)[0] for seed in (10 + memory * 4, 12 + memory * 4)
    )
    damage(tmp_path, bad.memories[memory].before, 7)
    executions = device.run_all([good, good, bad, good], RunOptions())
    assert [next(executions).outputs[0] for _ in range(2)] == [good.memories[0].after] * 2
    with pytest.raises(TraceError, match=r"altered|damaged"):
        next(executions)
    assert verdicts(device, [good]) == ["identical"]


def test_record_stores_a_differing_output_and_copies_no_damage(lavapipe, store, tmp_path):
    dispatch, expected = copy(store, noise(seed=20), noise(seed=21), 9 * WORDS + 1, 17)
    trace = Trace((dispatch.with_recording({}, None),))
    tracetool.record(trace, lavapipe, tmp_path / "whole")
    assert np.array_equal(tracetool.open_trace(tmp_path / "whole").dispatches[0].array(0), expected)
    damage(tmp_path, dispatch.memories[1].before, 3)
    with pytest.raises(TraceError, match=r"altered|damaged"):
        write_trace(trace, tmp_path / "damaged")


def test_more_chunks_than_are_read_ahead_or_kept(lavapipe, store):
    """Ranges of 100 MiB, each of whose chunks is unlike all others."""

    def dispatch(number):
        content = np.zeros(400 * WORDS, np.uint32)
        content[::WORDS] = np.arange(400) + 1000 * number
        return copy(store, content, content, 399 * WORDS + 1, 200 * WORDS)[0]

    dispatches = [dispatch(number) for number in range(3)]
    assert verdicts(lavapipe, [*dispatches, dispatches[0]]) == ["identical"] * 4


@pytest.mark.parametrize("fault", ["hash crash", "no hash"])
def test_a_driver_that_fails_in_our_shader_changes_no_verdict(faulty_driver, store, monkeypatch, fault):
    monkeypatch.setenv("FAULT", fault)
    first, second = run_of(store, [0, 5 * WORDS])
    dispatches = [first, unrecorded_store(second, 9 * WORDS), second, unrecorded_store(first, 1), first]
    with open_device(faulty_driver) as device:
        assert verdicts(device, dispatches) == ["identical", "mismatch", "identical", "mismatch", "identical"]


def test_a_crash_in_our_shader_after_it_has_worked_is_not_hidden(faulty_driver, store, monkeypatch):
    monkeypatch.setenv("FAULT", "late hash crash")
    with open_device(faulty_driver) as device:
        assert verdicts(device, run_of(store, [0, 5 * WORDS])) == ["inconclusive", "identical"]


def test_a_crash_while_ranges_are_put_together_is_blamed_on_no_dispatch(faulty_driver, store, monkeypatch):
    monkeypatch.setenv("FAULT", "fill crash")
    with open_device(faulty_driver) as device:
        found = [verdicts(device, [each])[0] for each in (*run_of(store, [0]), wild(True), *run_of(store, [1]))]
    assert found == ["inconclusive", "crash", "inconclusive"]


def test_a_crash_among_large_ranges_belongs_to_its_dispatch(faulty_driver, store):
    first, second = run_of(store, [0, 5 * WORDS])
    with open_device(faulty_driver) as device:
        assert verdicts(device, [first, wild(True), second]) == ["identical", "crash", "identical"]


@pytest.mark.parametrize("spec", ["as a GPU", pytest.param(None, marks=pytest.mark.gpu)])
def test_clean_under_validation(spec, request, store, tmp_path, monkeypatch, capfd):
    request.getfixturevalue("lavapipe" if spec else "gpu")
    for name, value in validation_environment(tmp_path, shader_accesses=True).items():
        monkeypatch.setenv(name, value)
    first, second, third = run_of(store, [0, 5 * WORDS, COUNT - 2])
    robust = replace(third, kernel=replace(third.kernel, robust=frozenset({"buffers"})))
    with open_device(spec and request.getfixturevalue("faulty_driver")) as device:
        found = verdicts(device, [first, second, unrecorded_store(second, 3), robust, second])
    assert found == ["identical", "identical", "mismatch", "identical", "identical"]
    assert validation_messages(capfd.readouterr().err) == []
