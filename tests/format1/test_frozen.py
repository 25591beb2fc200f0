"""Bundles of format 1, which every later version must open whole. Neither they nor contents.json ever change."""

import hashlib
import json
from pathlib import Path

import pytest

from tracetool import open_trace, replay

FOLDER = Path(__file__).parent
CONTENTS = json.loads((FOLDER / "contents.json").read_text())


def content_of(dispatch):
    def hashed(data):
        return data and hashlib.sha256(data.read()).hexdigest()[:16]

    kernel = dispatch.kernel
    content = {
        "name": dispatch.name,
        "kernel": [
            kernel.entry,
            kernel.specialization,
            kernel.subgroup_size,
            kernel.full_subgroups,
            sorted(kernel.robust),
        ],
        "groups": [dispatch.groups, dispatch.base_group],
        "push_constants": dispatch.push_constants.hex(),
        "memories": [[hashed(m.before), hashed(m.after), m.address, len(m.optimal)] for m in dispatch.memories],
        "buffers": [[b.set, b.binding, b.element, b.memory, b.offset, b.size] for b in dispatch.buffers],
        "texts": [dispatch.recorder and dispatch.recorder.device, dispatch.unsupported, dispatch.failure],
    }
    return json.loads(json.dumps(content))


@pytest.mark.parametrize("name", CONTENTS)
def test_it_opens_whole(name):
    assert [content_of(dispatch) for dispatch in open_trace(FOLDER / name).dispatches] == CONTENTS[name]


@pytest.mark.parametrize("name", CONTENTS)
def test_it_still_gives_its_recording(name, lavapipe):
    trace = open_trace(FOLDER / name)
    for dispatch, result in zip(trace.dispatches, replay(trace, lavapipe).dispatches, strict=True):
        assert result.verdict in (["unsupported"] if dispatch.unsupported else ["identical", "match"])


def test_a_stored_shader_that_is_refused_today_still_opens(lavapipe):
    trace = open_trace(FOLDER / "recursive.zip")
    assert len(trace.dispatches[0].kernel.shader.module.functions) == 2
    [result] = replay(trace, lavapipe).dispatches
    assert result.verdict == "unsupported" and "is recursive" in result.reason
