"""Descriptor buffers, descriptor heaps and untraceable device addresses, from capture to a reproducer."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import tracetool
from apps import own
from spirv_tools import run_tool
from tracetool.devices.drivers import own_loader_environment
from tracetool.trace.address_table import translated
from validation import validation_environment, validation_messages

GROUPS = ["descriptor_buffers", "descriptor_heaps", "untraced_addresses"]
SCENARIOS = pytest.mark.parametrize(
    ("group", "scenario"), [(group, name) for group in GROUPS for name in own.scenarios_of(group)]
)


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    @cache
    def run(group, **options):
        folder = tmp_path_factory.mktemp(group)
        environment = validation_environment(folder) | own_loader_environment()
        # As on a GPU, a round holds many dispatches.
        return own.run(folder, group, environment=environment, all=True, careful=False, **options)

    return run


def trace_of(run, scenario):
    return replace(run.trace, dispatches=tuple(run.dispatches(scenario)))


@pytest.mark.parametrize("group", GROUPS)
def test_the_application_succeeds_and_the_validation_layer_is_silent(captured, group):
    run = captured(group)
    assert (run.result.exit_code, run.result.notes) == (0, ())
    assert validation_messages(run.printed) == [], run.printed


@SCENARIOS
def test_the_recording_is_what_the_application_read_and_it_replays(captured, lavapipe, group, scenario):
    run = captured(group)
    assert [each.unsupported for each in run.dispatches(scenario) if each.unsupported] == []
    run.check_outputs(scenario)
    for device in (lavapipe, tracetool.open_device("reference")):
        result = tracetool.replay(trace_of(run, scenario), device)
        assert result.verdict == "identical", result


@pytest.mark.parametrize("group", GROUPS)
def test_check_raises_no_alarm(captured, group):
    result = tracetool.check(captured(group).trace)
    assert [(each.name, each.findings, each.blame) for each in result.dispatches if each.blame != "none"] == []
    assert result.verdict == "identical"


@pytest.mark.parametrize("group", GROUPS)
def test_outputs_are_carried_along_a_chain(captured, lavapipe, group):
    assert tracetool.replay(captured(group).trace, lavapipe, chain=True).verdict == "identical"


def test_an_array_holds_only_live_images_of_its_type(captured):
    [dispatch] = captured("descriptor_heaps").dispatches("a_shader_that_indexes_images")
    assert [each.element for each in dispatch.buffers if dispatch.resource_of(each).kind == "sampled image"] == [20]


def test_rewritten_shaders_are_valid(captured):
    shaders = [translated(each).kernel.shader for each in captured("untraced_addresses").trace.dispatches]
    for shader in shaders + [each.kernel.shader for each in captured("descriptor_heaps").trace.dispatches]:
        run_tool("spirv-val", shader.module.to_bytes(), "--target-env", "vulkan1.3")


def test_translation_counts_as_lowering(captured, lavapipe):
    trace = trace_of(captured("untraced_addresses"), "scrambled_and_compressed_operands")
    [lowered] = tracetool.replay(trace, lavapipe).dispatches
    [native] = tracetool.replay(trace, lavapipe, run=tracetool.RunOptions(native=True)).dispatches
    assert (lowered.executed, native.verdict) == ("lowered", "unsupported") and "device address" in native.reason


def test_an_address_in_no_memory_reaches_only_zeros(captured, lavapipe):
    [dispatch] = captured("untraced_addresses").dispatches("scrambled_and_compressed_operands")
    masked, shifted, rotated = np.frombuffer(dispatch.push_constants, np.uint64)
    stray = replace(dispatch, push_constants=np.uint64([masked ^ np.uint64(1 << 50), shifted, rotated]).tobytes())
    outputs = lavapipe.run(stray).outputs
    assert outputs and all(np.array_equal(data.read(), stray.memories[n].before.read()) for n, data in outputs.items())
    [checked] = tracetool.check(tracetool.Trace((stray,))).dispatches
    assert "out-of-bounds" in [each.kind for each in checked.findings]


@pytest.mark.gpu
@pytest.mark.parametrize("group", GROUPS)
def test_on_a_gpu(captured, gpu, group, capfd):
    tile = next(each.m for each in gpu.info.products if each.m == each.n == each.k and each.c.name == "f32")
    run = captured(group, tile=tile, lanes=gpu.info.subgroup_size, device=None)
    if not run.logged and group == "descriptor_heaps" and "VkErrorExtensionNotPresent" in capfd.readouterr().err:
        pytest.skip("the GPU has no descriptor heaps")
    for scenario in own.scenarios_of(group):
        run.check_outputs(scenario)
    assert tracetool.replay(run.trace, gpu).verdict == "identical"
