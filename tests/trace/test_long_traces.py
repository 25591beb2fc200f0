"""A long trace is kept packed, and behaves like a short one."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import yaml

import tracetool
from support import glsl_kernel, tracetool_json
from tracetool import TraceError, open_trace
from tracetool.trace import paging

COUNT = 11 * paging.PAGE + 5
SCALE = """#version 450
layout(constant_id = 0) const uint FACTOR = 2;
layout(binding = 0) buffer X { uint x; };
void main() { x *= FACTOR; }
"""


def write(folder, count, wrong=None):
    """Dispatch N doubles N, and is on line N + 2. The version comes last, as it does from `yaml.dump`."""
    (folder / "scale.spv").write_bytes(glsl_kernel(SCALE).shader.code)
    buffers = (f"{{binding: 0, values: [{n}], expected: [{2 * n + (n == wrong)}]}}" for n in range(count))
    lines = (f"- {{name: d{n}, shader: scale.spv, groups: [1], buffers: [{each}]}}\n" for n, each in enumerate(buffers))
    (folder / "trace.yaml").write_text(f"dispatches:\n{''.join(lines)}format: 1\n")
    return folder


@pytest.fixture
def long(tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "LONG", 2 * paging.PAGE)
    return write(tmp_path, COUNT, wrong=1300)


def test_dispatches_are_found_in_any_order(long):
    dispatches, numbers = open_trace(long).dispatches, list(range(COUNT))
    assert not isinstance(dispatches, tuple) and len(dispatches) == COUNT
    assert [each.name for each in dispatches] == [f"d{n}" for n in numbers]
    for index in np.random.default_rng(0).integers(-COUNT, COUNT, 40).tolist():
        assert dispatches[index].array(0, before=True) == [numbers[index]]
    assert [each.name for each in dispatches[:120:-100]] == [f"d{n}" for n in numbers[:120:-100]]
    assert pickle.loads(pickle.dumps(dispatches))[-1].name == f"d{COUNT - 1}"
    with pytest.raises(IndexError):
        dispatches[COUNT]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("d1400, shader", "d1400, shadr", ":1402: `shadr` is not a key here"),
        ("values: [1400]", "values: [-1]", ":1402: -1 does not fit in u32"),
        ("format: 1", "- {newer: key}\nformat: 2", "the trace has format 2"),
    ],
)
def test_a_late_fault_is_found_on_opening(long, old, new, message):
    (long / "trace.yaml").write_text((long / "trace.yaml").read_text().replace(old, new))
    with pytest.raises(TraceError, match=message):
        open_trace(long)


def test_replay_record_and_changes(long, lavapipe, tmp_path):
    trace = open_trace(long)
    assert [each.name for each in tracetool.replay(trace, lavapipe).failures] == ["d1300"]
    tripled = tracetool.with_changes(trace, tracetool.Changes(constants={0: 3}), [7, 1299])
    tracetool.record(tripled, lavapipe, tmp_path / "recorded")
    recorded = [each.array(0).item() for each in open_trace(tmp_path / "recorded").dispatches]
    assert recorded == [n * (3 if n in (7, 1299) else 2) for n in range(COUNT)]


def test_json_has_every_dispatch(long):
    status, document = tracetool_json("info", long)
    assert status == 0 and [each["name"] for each in document["dispatches"]] == [f"d{n}" for n in range(COUNT)]


def test_an_open_trace_takes_little_memory_for_each_dispatch(long):
    def held(count):
        write(long, count)
        tracemalloc.start()
        trace = open_trace(long)
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert len(trace.dispatches) == count
        return size

    # A dispatch that was kept as objects would take over 1,000 bytes, and the caches of a short trace are not yet full.
    assert held(40 * paging.PAGE) - held(16 * paging.PAGE) < 24 * paging.PAGE * 500


def test_dispatches_that_borrow_their_state_are_plain_yaml(tmp_path):
    first = tracetool.build_dispatch(glsl_kernel(SCALE, {0: 5}), (1, 1, 1), [np.zeros(1, np.uint32)])
    dispatches = [replace(first, name=f"d{n}", groups=(1, 1, n if n % 2 else n % 3)) for n in range(600)]
    tracetool.write_trace(tracetool.Trace(dispatches), tmp_path / "t")
    text = (tmp_path / "t/trace.yaml").read_text()
    assert "<<: *" in text
    plain = [(each["name"], each["groups"], each["specialization"]) for each in yaml.safe_load(text)["dispatches"]]
    assert plain == [(each.name, list(each.groups), {0: 5}) for each in dispatches]
    ours = [(each.name, each.groups, each.kernel) for each in open_trace(tmp_path / "t").dispatches]
    assert ours == [(each.name, each.groups, each.kernel) for each in dispatches]
