"""What a Vulkan device computes, against NumPy."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from device_cases import CASES, base_group, kernel, memory, null_descriptor, passes, pick, scale, words
from support import gemm
from tracetool import toolchain
from tracetool.devices.base import RunOptions
from tracetool.devices.select import open_device
from tracetool.devices.vulkan.device import WINDOW
from tracetool.errors import TraceError
from tracetool.trace.blobs import BlobStore
from tracetool.trace.data import InMemory
from tracetool.trace.model import Buffer, Dispatch, Memory, Shader
from validation import validation_environment, validation_messages


@pytest.fixture(params=["lavapipe", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue(request.param)


def native_gemms(info):
    return [
        gemm(
            2 * each.m,
            3 * each.n,
            2 * each.k,
            inputs=each.a.name,
            output=each.c.name,
            tile=(each.m, each.n, each.k),
            lanes=info.subgroup_size,
        )
        for each in info.products
        if each.a == each.b
        and each.c == each.result
        and each.a.name in ("f16", "bf16", "s8", "u8")
        and not each.saturating
        and each.scope == "subgroup"
    ]


def flexible_gemm(info):
    step = next(
        each for each in info.flexible_products if (each.a.name, each.c.name, each.scope) == ("f16", "f32", "subgroup")
    )
    return gemm(4 * step.m, 2 * step.n, 2 * step.k, tile=(2 * step.m, step.n, step.k), lanes=info.subgroup_size)


@pytest.mark.parametrize("case", CASES)
def test_gives_numpys_result(device, case):
    dispatch = CASES[case]()
    assert passes(dispatch, device.run(dispatch))


def test_a_base_holds_after_the_same_kernel_ran_without_one(device):
    based = base_group()
    assert device.run(replace(based, base_group=(0, 0, 0))).status == "ok"
    assert passes(based, device.run(based))


def test_every_listed_product_is_right(device):
    dispatches = native_gemms(device.info)
    assert len(dispatches) >= 4
    assert all(map(passes, dispatches, device.run_all(dispatches, RunOptions())))


def test_flexible_dimensions(device):
    dispatch = flexible_gemm(device.info)
    assert passes(dispatch, device.run(dispatch))


def test_an_output_that_differs_or_has_no_recording_is_returned(device):
    dispatch = scale(2)
    wrong = dispatch.with_recording({1: InMemory(np.ones(16, np.float32))}, None)
    for each in (wrong, dispatch.with_recording({}, None)):
        outputs = device.run(each).outputs
        assert list(outputs) == [1]
        assert outputs[1].read().view(np.float32).tolist() == list(range(0, 32, 2))


def test_a_recording_of_memory_that_is_only_read_is_compared_too(lavapipe):
    outputs = lavapipe.run(scale(1).with_recording({0: InMemory(np.ones(16, np.float32))}, None)).outputs
    assert outputs[0].read().view(np.float32).tolist() == list(range(16))


def test_no_groups_leave_the_memory_alone(device):
    execution = device.run(replace(scale(), groups=(4, 0, 1)))
    assert execution.status == "ok"
    assert not execution.outputs[1].read().any()
    assert device.run(Dispatch(scale().kernel, (0, 0, 0))).status == "ok"


def test_big_endian_spirv(lavapipe):
    dispatch = scale()
    swapped = Shader(np.frombuffer(dispatch.kernel.shader.code, np.uint32).byteswap().tobytes())
    dispatch = replace(dispatch, kernel=replace(dispatch.kernel, shader=swapped))
    assert passes(dispatch, lavapipe.run(dispatch))


def test_invalid_spirv_that_the_driver_accepts(lavapipe):
    dispatch = gemm()
    module = dispatch.kernel.shader.module
    code = replace(
        module, instructions=tuple(each for each in module.instructions if each.op != "OpExtension")
    ).to_bytes()
    assert subprocess.run([toolchain.program("spirv-val"), "-"], input=code, capture_output=True).returncode == 1
    dispatch = replace(dispatch, kernel=replace(dispatch.kernel, shader=Shader(code)))
    assert passes(dispatch, lavapipe.run(dispatch))


def test_matrices_in_a_workgroup_too_large_for_a_required_subgroup_size(lavapipe):
    dispatch = gemm(8, 8, 8, lanes=512)
    dispatch = replace(dispatch, kernel=replace(dispatch.kernel, subgroup_size=None))
    assert passes(dispatch, lavapipe.run(dispatch))


def test_more_kernels_than_are_kept(lavapipe):
    first = CASES["specialization"]()
    others = [Dispatch(replace(first.kernel, specialization=((4, value),)), (0, 0, 0)) for value in range(2500)]
    *compiled, last = lavapipe.run_all([first, *others, first], RunOptions())
    assert {each.status for each in compiled} == {"ok"}
    assert passes(first, last)


@pytest.mark.parametrize("kind", ["buffers", "buffers2"])
def test_robustness_is_the_kernels_own(lavapipe, kind):
    """The output's range ends after two of the tile's eight rows. Without robust access, lavapipe writes them all."""
    whole = gemm(8, 8, 8)
    plain = replace(whole, buffers=(*whole.buffers[:2], replace(whole.buffers[2], size=64)))
    robust = replace(plain, kernel=replace(plain.kernel, robust=frozenset({kind})))
    _, *executions = lavapipe.run_all([null_descriptor(), robust, plain, robust, plain], RunOptions())
    assert [each.outputs[2].read()[64:].any() for each in executions] == [False, True, False, True]


def test_results_keep_their_order_over_many_batches(device):
    table = memory(np.arange(50_000, dtype=np.uint32))
    template, refused = pick(table, 0), replace(scale(), unsupported="it uses an image")
    dispatches = [
        replace(template, push_constants=words(index).tobytes()) if index % 100 else refused
        for index in range(2 * WINDOW + 50)
    ]
    for index, execution in enumerate(device.run_all(dispatches, RunOptions())):
        if index % 100:
            assert execution.outputs[1].read().view(np.uint32)[0] == index
        else:
            assert (execution.status, execution.reason) == ("unsupported", "it uses an image")
    assert index == len(dispatches) - 1


def test_reads_only_a_bounded_way_ahead():
    dispatch, taken = scale(), []

    def endless():
        while True:
            taken.append(None)
            yield dispatch

    with open_device("lavapipe") as device:
        assert passes(dispatch, next(device.run_all(endless(), RunOptions())))
        assert len(taken) <= WINDOW
        assert passes(dispatch, device.run(dispatch))


def test_runs_can_be_interleaved(lavapipe):
    outer, inner = [scale(factor) for factor in range(4)], scale(9)
    for dispatch, execution in zip(outer, lavapipe.run_all(outer, RunOptions()), strict=True):
        assert passes(dispatch, execution)
        assert passes(inner, lavapipe.run(inner))


def test_more_inputs_than_stay_on_the_device(device):
    size = 65 << 20
    template = pick(memory(words(0)), 0)

    def numbered(number):
        table = np.zeros(size // 4, np.uint32)
        table[0] = number
        buffers = (Buffer(0, 0, 0, 0, size), template.buffers[1])
        return replace(template, memories=(memory(table), memory(words(0), words(number))), buffers=buffers)

    numbers = [*range(1, 10), 1, 9]
    outputs = [each.outputs[1] for each in device.run_all(map(numbered, numbers), RunOptions())]
    assert [each.read().view(np.uint32)[0] for each in outputs] == numbers


def test_a_stray_write_spoils_no_other_dispatch(device):
    """Where a write out of bounds lands cannot be arranged, so this vandal's write is hidden from reflection."""
    table = memory(np.arange(7, 100_007, dtype=np.uint32))
    reader = pick(table, 3)
    writing = kernel("layout(binding = 0) buffer A { uint a[]; }; void main() { a[3] = 0; }")
    unseen = tuple(replace(each, writes=False) for each in writing.reflection.resources)
    vars(writing)["reflection"] = replace(writing.reflection, resources=unseen)
    vandal = Dispatch(writing, (1, 1, 1), (table,), reader.buffers[:1])

    unrecorded = reader.with_recording({}, None)
    executions = device.run_all([reader, vandal, reader, vandal, unrecorded, vandal, reader, reader], RunOptions())
    assert [each.outputs[1].read().view(np.uint32)[0] for each in executions if each.outputs] == [10] * 5


def test_damaged_data_raises_at_its_dispatch(lavapipe, tmp_path):
    blob = BlobStore(tmp_path).store(np.arange(16, dtype=np.float32).view(np.uint8))
    good = scale()
    bad = replace(good, memories=(Memory(blob), good.memories[1]))
    file = tmp_path / "blobs/0.pack"
    file.write_bytes(file.read_bytes()[:-3])

    executions = lavapipe.run_all([good, good, bad, good], RunOptions())
    assert passes(good, next(executions)) and passes(good, next(executions))
    with pytest.raises(TraceError, match="damaged"):
        next(executions)
    assert passes(good, lavapipe.run(good))


def test_stored_inputs_are_read_ahead(tmp_path):
    store = BlobStore(tmp_path)
    tables = [
        Memory(store.store(np.arange(first, first + 300_000, dtype=np.uint32).view(np.uint8))) for first in range(3)
    ]
    dispatches = [pick(table, index) for index in (0, 299_999) for table in tables]
    with open_device("lavapipe") as device:
        assert all(map(passes, dispatches, device.run_all(dispatches, RunOptions())))


@pytest.mark.parametrize("spec", ["lavapipe", pytest.param(None, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("matrices", [False, True])
def test_clean_under_validation(spec, matrices, request, tmp_path, monkeypatch, capfd):
    info = request.getfixturevalue(spec or "gpu").info
    for name, value in validation_environment(tmp_path, shader_accesses=not matrices).items():
        monkeypatch.setenv(name, value)
    dispatches = [*native_gemms(info), flexible_gemm(info)] if matrices else [case() for case in CASES.values()]
    unrecorded = CASES["large input"]().with_recording({}, None)
    with open_device(spec) as device:
        # One by one, each gets the fewest features, and the logical device is replaced. Together, they are batched.
        assert all(passes(dispatch, device.run(dispatch)) for dispatch in dispatches)
        assert all(map(passes, dispatches * 2, device.run_all(dispatches * 2, RunOptions())))
        assert device.run(unrecorded).status == "ok"
    output = capfd.readouterr()
    assert output.out == ""
    assert validation_messages(output.err) == [], output.err
