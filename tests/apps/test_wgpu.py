"""wgpu places its own barriers, stages its uploads, and keeps many buffers in one allocation."""

from dataclasses import replace

import pytest

import tracetool
from apps import real
from support import tracetool as cli
from tracetool.trace import events

pytestmark = pytest.mark.apps


def captured(path, variant):
    """The trace, and how far the application's weights are from NumPy's."""
    done = cli("capture", "--all", "--device", "lavapipe", "-o", path, "--", *real.wgpu_command(variant))
    assert done.returncode == 0, done.stderr
    return tracetool.open_trace(path), float(done.stdout.split()[-1])


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return captured(tmp_path_factory.mktemp("good") / "t", "good")


def test_a_training_run_replays_alone_and_as_a_chain(good, lavapipe):
    trace, difference = good
    assert difference < 1e-4 and len(trace.dispatches) == 12 * 8
    for chain in (False, True):
        assert tracetool.replay(trace, lavapipe, chain=chain).verdict == "identical"

    inputs = trace.dispatches[0].buffer(1).resource
    uploads = [each for each in trace.timeline.events if isinstance(each, events.Copy)]
    assert sum(each.target == events.Range(inputs, 0, 16 * 6 * 4) for each in uploads) >= 12
    assert not any(isinstance(each, events.Unrecorded) for each in trace.timeline.events)


@pytest.mark.parametrize(
    ("variant", "index", "cause", "name"),
    [
        ("rate", 6 * 8 + 7, "host", "the uniform in binding 0 at `byte 4`"),
        ("upload", 4 * 8, "host", "element 13 of binding 1"),
        ("epsilon", 6, "shader", "the shader"),
        ("last_term", 4, "shader", "the shader"),
    ],
)
def test_a_fault_of_the_application_is_no_fault_of_the_driver(tmp_path, lavapipe, good, variant, index, cause, name):
    trace, difference = captured(tmp_path / "t", variant)
    assert not difference < 1e-2
    assert tracetool.replay(trace, lavapipe, chain=True).verdict == "identical"
    compared = tracetool.diff(good[0], trace)
    found = compared.first_difference
    assert (found.index, found.cause, found.differences[0].name, compared.failures) == (index, cause, name, [])
    if blame := {"upload": "application", "epsilon": "shader"}.get(variant):
        checked = tracetool.check(trace, dispatches=[slice(index + 8)]).dispatches
        assert [(each.index, one.kind, each.blame) for each in checked for one in each.findings] == [
            (index, "nan", blame)
        ]


def test_its_barriers_and_uploads_have_no_finding(good):
    assert tracetool.check(good[0]).exit_code == 0


def test_without_its_barriers_it_has_hazards(good):
    trace = good[0]
    kept = tuple(each for each in trace.timeline.events if not isinstance(each, events.Barrier))
    checked = tracetool.check(replace(trace, timeline=replace(trace.timeline, events=kept)), dispatches=[1])
    assert [(each.kind, each.message[:16]) for each in checked.dispatches[0].findings][:1] == [
        ("hazard", "read after write")
    ]


def test_an_extra_dispatch_is_no_difference(tmp_path, good):
    compared = tracetool.diff(good[0], captured(tmp_path / "t", "extra")[0])
    assert (compared.verdict, compared.first_difference) == ("identical", None)
