"""Bundles of format 2, which every later version must open whole. Neither they nor contents.json ever change."""

import hashlib
import json
from collections import Counter
from pathlib import Path

import pytest

from format1.test_frozen import content_of
from tracetool import open_trace, replay

FOLDER = Path(__file__).parent
CONTENTS = json.loads((FOLDER / "contents.json").read_text())


def new_in_format_2(dispatch):
    def image(view):
        return view and [str(view.format.name), view.levels, view.layers, list(view.extent_of(0)), list(view.swizzle)]

    properties = dispatch.recorder and dispatch.recorder.properties
    return [
        [[memory.allocation, memory.allocation_offset, memory.host_active] for memory in dispatch.memories],
        [[each.resource, each.resource_offset, image(each.image), bool(each.sampler)] for each in dispatch.buffers],
        [dispatch.push_constant_ranges, dispatch.pushed, dispatch.kernel.subgroup_size_required],
        properties and [len(properties.limits), len(properties.features), len(properties.products or ())],
    ]


def summary_of(trace):
    def digest(dispatch):
        text = json.dumps([content_of(dispatch), new_in_format_2(dispatch)])
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    events = Counter(type(each).__name__ for each in trace.timeline.events) if trace.timeline else {}
    return {"dispatches": " ".join(map(digest, trace.dispatches)), "events": dict(events)}


@pytest.mark.parametrize("name", CONTENTS)
def test_it_opens_whole(name):
    assert summary_of(open_trace(FOLDER / name)) == CONTENTS[name]


@pytest.mark.parametrize("name", CONTENTS)
def test_it_still_gives_its_recording(name, lavapipe):
    trace = open_trace(FOLDER / name)
    for dispatch, result in zip(trace.dispatches, replay(trace, lavapipe).dispatches, strict=True):
        assert result.verdict in (["unsupported"] if dispatch.unsupported else ["identical", "match"])


def test_spliced_chunks_and_enabled_features():
    first, second = open_trace(FOLDER / "splices.zip").dispatches
    whole, spliced = first.memories[0].before, second.memories[0].before
    assert len(spliced.splices(spliced.digests)) == 2
    assert spliced.read().tobytes() == whole.read()[4100 : 4100 + spliced.size].tobytes()
    assert first.recorder.properties.enabled_features == {"shaderInt64"}
