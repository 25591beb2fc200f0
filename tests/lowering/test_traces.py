"""Real captures match their recordings on devices with other shapes and lanes, or with no matrices at all."""

from collections import Counter

import pytest

import tracetool
from apps.real import capture_application
from lowering.checks import validate
from support import ROOT

NVIDIA = [f"nvidia/{name}" for name in ("f16-f16", "f16-f32", "s8", "u8", "bf16", "tiled", "centred")]
LAVAPIPE = [f"lavapipe/{name}" for name in ("f16-f16", "s8", "tiled", "centred")]


def ways_of(trace, device):
    """How many dispatches ran in each way. All must pass."""
    result = tracetool.replay(trace, device, run=tracetool.RunOptions(timeout=300))
    assert [each for each in result.dispatches if each.verdict not in ("identical", "match")] == []
    return Counter(each.executed for each in result.dispatches)


def opened(name):
    return tracetool.open_trace(ROOT / "traces" / name)


@pytest.mark.parametrize("name", NVIDIA + LAVAPIPE)
def test_on_lavapipe(lavapipe, name):
    assert ways_of(opened(name), lavapipe) == {"native" if name in LAVAPIPE else "lowered": 1}


@pytest.mark.parametrize("name", NVIDIA + LAVAPIPE)
def test_on_a_driver_without_matrices(old_lavapipe, name):
    trace = opened(name)
    assert ways_of(trace, old_lavapipe) == {"lowered": 1}
    validate(old_lavapipe.route(trace.dispatches[0], tracetool.RunOptions()).dispatch.kernel.shader)


@pytest.mark.parametrize("name", NVIDIA + LAVAPIPE)
def test_on_the_reference(name):
    with tracetool.open_device("reference") as device:
        assert ways_of(opened(name), device) == {"reference": 1}


@pytest.mark.gpu
@pytest.mark.parametrize("name", NVIDIA + LAVAPIPE)
def test_on_a_gpu(gpu, name):
    assert ways_of(opened(name), gpu).total() == 1


@pytest.mark.apps
@pytest.mark.parametrize("name", ["ncnn-gemm", "ncnn-convolution", "slangpy", "llama"])
def test_applications_on_a_driver_without_matrices(old_lavapipe, tmp_path, name):
    trace = tracetool.open_trace(capture_application(name, tmp_path))
    assert ways_of(trace, old_lavapipe) == {"lowered": len(trace.dispatches)}
