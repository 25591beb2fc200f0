"""A long trace is kept in pages and packs, and behaves like a short one."""

import pickle
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import yaml

import tracetool
from support import glsl_kernel, tracetool_json
from tracetool import Trace, TraceError, open_trace, write_trace
from tracetool.trace import blobs, events, tables
from tracetool.trace.blobs import BlobStore
from tracetool.trace.model import Recorder
from tracetool.trace.writer import TraceWriter

COUNT = 300
SCALE = """#version 450
layout(constant_id = 0) const uint FACTOR = 2;
layout(binding = 0) buffer X { uint x; };
void main() { x *= FACTOR; }
"""


def doubling(n, wrong=False):
    before, after = np.array([n], np.uint32), np.array([2 * n + wrong], np.uint32)
    dispatch = tracetool.build_dispatch(glsl_kernel(SCALE), (1, 1, 1), [before], {0: after}, name=f"d{n}")
    return replace(dispatch, recorder=Recorder(f"device {n % 2}"))


@pytest.fixture
def long(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "PAGE_SIZE", 4000)
    with TraceWriter(tmp_path / "long") as writer:
        for n in range(COUNT):
            writer.add_event(events.Dispatched(n))
            writer.add(doubling(n, wrong=n == 270))
    return tmp_path / "long"


def test_trace_yaml_has_the_summary_and_the_files_are_few(long):
    run = yaml.safe_load((long / "trace.yaml").read_text())["run"]
    assert (run["dispatches"], run["events"], list(run["shaders"].values())) == (COUNT, COUNT, [COUNT])
    assert [each["device"] for each in run["devices"]] == ["device 0", "device 1"]
    assert len([each for each in long.rglob("*") if each.is_file()]) == 8


def test_dispatches_are_found_in_any_order(long):
    dispatches, numbers = open_trace(long).dispatches, list(range(COUNT))
    assert [each.name for each in dispatches] == [f"d{n}" for n in numbers]
    for index in np.random.default_rng(0).integers(-COUNT, COUNT, 40).tolist():
        assert dispatches[index].array(0, before=True) == [numbers[index]]
    assert [each.name for each in dispatches[:120:-100]] == [f"d{n}" for n in numbers[:120:-100]]
    assert pickle.loads(pickle.dumps(dispatches))[-1].name == f"d{COUNT - 1}"
    assert len(pickle.dumps(dispatches[7].memories[0].before).replace(bytes(long), b"")) < 600
    with pytest.raises(IndexError):
        dispatches[COUNT]


def test_one_dispatch_is_read_from_one_page(long, monkeypatch):
    pages = []
    monkeypatch.setattr(tables, "read_chunk", lambda *page: pages.append(page) or blobs.read_chunk(*page))
    assert open_trace(long).dispatches[150].name == "d150"
    assert len(pages) == 1


def test_replay_record_and_changes(long, lavapipe, tmp_path):
    trace = open_trace(long)
    assert [each.name for each in tracetool.replay(trace, lavapipe).failures] == ["d270"]
    tripled = tracetool.with_changes(trace, tracetool.Changes(constants={0: 3}), [7, 299])
    tracetool.record(tripled, lavapipe, tmp_path / "recorded.zip")
    recorded = [each.array(0).item() for each in open_trace(tmp_path / "recorded.zip").dispatches]
    assert recorded == [n * (3 if n in (7, 299) else 2) for n in range(COUNT)]


def test_a_folder_that_somebody_has_zipped_replays(long, tmp_path):
    archive = shutil.make_archive(tmp_path / "again", "zip", tmp_path, "long")
    status, document = tracetool_json("replay", archive, "--dispatches", "200-202", "--device", "lavapipe")
    assert (status, document["verdict"]) == (0, "identical")


def test_info_says_the_same_of_stored_dispatches_as_of_others(long):
    stored = open_trace(long)
    described = tracetool.info(stored)
    assert described == tracetool.info(replace(stored, dispatches=tuple(stored.dispatches)))
    assert [(each.index, each.name) for each in described.dispatches] == [(n, f"d{n}") for n in range(COUNT)]


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("run/dispatches-*", lambda content: content[:-9], "it has 299 of 300 dispatches"),
        ("run/dispatches.pages", lambda content: content[28:56] + content[:28] + content[56:], "pages is damaged"),
        ("run/dispatches.pages", lambda content: bytes([content[0] ^ 1]) + content[1:], "dispatch 0: the trace has no"),
        ("run/dispatches-*", lambda content: content.replace(b"\xa4d299", b"\xa4d\xff99"), "dispatch 299: "),
        ("run/events-*", lambda content: content[:-1], "it has 299 of its 300 events"),
        ("run/events-*", lambda content: content[:-2] + b"\x01\x2c", "event 299: there is no dispatch 300"),
        ("run/events-*", lambda content: content[:-2] + b"\x01\x00", "event 299: .* so 299 comes next"),
        ("blobs/0.pack", lambda content: content[:1000], "damaged or cut short"),
        ("blobs/index", lambda content: b"", "the trace has no blobs/"),
    ],
)
def test_damage_is_named(long, pattern, damage, message):
    [file] = long.glob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(TraceError, match=message):
        trace = open_trace(long)
        list(trace.dispatches), list(trace.timeline.events)


def test_memory_does_not_grow_with_the_chunks_and_each_is_stored_once(tmp_path, monkeypatch):
    monkeypatch.setattr(blobs, "_REMEMBERED", 16)
    store = BlobStore(tmp_path)

    def store_all(numbers):
        for number in numbers:
            store.store_chunk(number.to_bytes(8))

    tracemalloc.start()
    store_all(range(5000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 20  # less than the digests alone
    size = store.stored_size
    store_all(range(5000))
    assert store.stored_size == size


def test_threads_store_and_read_while_the_index_grows(tmp_path):
    store = BlobStore(tmp_path)

    def round_trip(number):
        content = np.full(4, number // 2, np.uint32).view(np.uint8)
        return store.store(content).read().view(np.uint32)[0]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(round_trip, range(2000))) == [number // 2 for number in range(2000)]


def test_a_long_trace_of_format_1_with_merge_keys(tmp_path):
    (tmp_path / "scale.spv").write_bytes(glsl_kernel(SCALE).shader.code)
    state = "&state {shader: scale.spv, groups: [1], buffers: [{binding: 0, memory: 0}]}"
    lines = (f"- {{<<: {'*state' if n else state}, memory: [{{type: u32, values: [{n}]}}]}}\n" for n in range(COUNT))
    text = f"dispatches:\n{''.join(lines)}format: 1\n"
    (tmp_path / "trace.yaml").write_text(text)
    trace = open_trace(tmp_path)
    assert [each.array(0, before=True).item() for each in trace.dispatches] == list(range(COUNT))
    write_trace(Trace(trace.dispatches), tmp_path / "new.zip")
    assert open_trace(tmp_path / "new.zip").timeline is None
    (tmp_path / "trace.yaml").write_text(text.replace("values: [280]", "valus: [280]"))
    with pytest.raises(TraceError, match=":282: `valus` is not a key here"):
        open_trace(tmp_path)
