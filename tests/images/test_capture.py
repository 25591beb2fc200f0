"""The scenarios of apps/scenarios/images.py: the recording is what the application read back, and it replays."""

from dataclasses import replace

import pytest

import tracetool
from apps import own
from tracetool.devices.drivers import own_loader_environment
from tracetool.trace.events import Barrier, BindResource, Copy, Update
from validation import validation_environment, validation_messages

SCENARIOS = pytest.mark.parametrize("scenario", own.scenarios_of("images"))


def captured(tmp_path_factory, name="images", **options):
    folder = tmp_path_factory.mktemp("images")
    environment = validation_environment(folder, shader_accesses=True) | own_loader_environment()
    return own.run(folder, name, environment=environment, all=True, careful=False, **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return captured(tmp_path_factory)


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory, gpu):
    return captured(tmp_path_factory, device=None)


def assert_replays(run, scenario, device):
    run.check_outputs(scenario)
    trace = replace(run.trace, dispatches=tuple(run.dispatches(scenario)))
    result = tracetool.replay(trace, device, run=tracetool.RunOptions(native=True))
    assert result.verdict == "identical", result


@SCENARIOS
def test_on_lavapipe(run, lavapipe, scenario):
    assert_replays(run, scenario, lavapipe)


@pytest.mark.gpu
@SCENARIOS
def test_on_a_gpu(on_gpu, gpu, scenario):
    if scenario == "depth_beside_stencil":  # Only a graphics queue can fill a depth image.
        on_gpu.check_outputs(scenario)
    else:
        assert_replays(on_gpu, scenario, gpu)


@pytest.mark.parametrize("name", ["run", pytest.param("on_gpu", marks=pytest.mark.gpu)])
def test_the_application_succeeds_and_the_validation_layer_is_silent(request, name):
    run = request.getfixturevalue(name)
    assert (run.result.exit_code, run.result.notes) == (0, ())
    assert validation_messages(run.printed) == [], run.printed


def test_texels_outside_the_view_are_not_recorded(run):
    [dispatch] = run.dispatches("levels_of_one_layer")
    content = dispatch.bytes_of(dispatch.buffer(1), before=True)
    assert (content.size, content[21:24].any(), content[27]) == (21 + 2 * 3 + 2 * 1, False, 0)


def test_unused_elements_are_copied_in_the_layout_that_they_have(run):
    [dispatch] = run.dispatches("unused_elements_in_other_layouts")
    used, *others = (dispatch.array(1, element=element) for element in range(5))
    assert [each.tolist() for each in others] == [each.tolist() for each in (0 * used, 0 * used, used + 1, used + 2)]


def test_a_layout_is_not_guessed(tmp_path_factory):
    run = captured(tmp_path_factory, "uncopyable_images")
    mixed, attached = (dispatch.unsupported for dispatch in run.trace.dispatches)
    assert "in different layouts" in mixed and "a render pass" in attached
    assert (run.result.exit_code, validation_messages(run.printed)) == (0, []), run.printed


@pytest.mark.gpu
def test_depth_is_not_copied_on_a_compute_queue(tmp_path_factory, gpu):
    run = captured(tmp_path_factory, "uncopyable_images._depth_on_a_compute_queue", device=None)
    assert "queue without graphics" in run.trace.dispatches[0].unsupported
    assert (run.result.exit_code, validation_messages(run.printed)) == (0, []), run.printed


def test_the_events_of_a_clear_and_a_copy(run):
    [dispatch] = run.dispatches("a_clear_and_a_copy_of_a_rectangle")
    image, seen = dispatch.buffer(1).resource, []
    for event in run.trace.timeline.events:
        match event:
            case BindResource(resource, _, _, size, True) if resource == image:
                seen.append(size)
            case Barrier([dependency]) if dependency.range and dependency.range.resource == image:
                seen.append(dependency.layout_change)
            case Update(target) if target.resource == image:
                seen.append((target.offset, target.size))
            case Copy(source, target) if target.resource == image:
                seen.append((source.offset, target.offset, target.size))
    assert seen == [64, "discards", (0, 64), "keeps", (0, 36, 12), (16, 52, 12)]


def test_check_finds_nothing_and_a_chain_gives_the_recording(run, lavapipe):
    checked = tracetool.check(run.trace)
    assert (checked.exit_code, [each.findings for each in checked.dispatches if each.findings]) == (0, [])
    assert tracetool.replay(run.trace, lavapipe, chain=True).verdict == "identical"
