"""The stored recordings of real devices, right and wrong."""

import pytest

import tracetool
from spirv_tools import run_tool
from support import ROOT

FAULTS = sorted(path.parent for path in ROOT.glob("traces/driver-bugs/*/trace.yaml"))


@pytest.mark.parametrize("name", ["vectors", "tensors"])
def test_the_reference_agrees_with_a_gpu(reference, name):
    trace = tracetool.open_trace(ROOT / "traces/extensions" / name)
    assert {dispatch.recorder.device for dispatch in trace.dispatches} == {"NVIDIA H200"}
    result = tracetool.replay(trace, reference, comparison=tracetool.CompareOptions(rtol=0, atol=0))
    assert (result.exit_code, len(result.dispatches)) == (0, 8)


def test_lowered_vectors_agree_with_a_gpu(lavapipe):
    trace = tracetool.open_trace(ROOT / "traces/extensions/vectors")
    result = tracetool.replay(trace, lavapipe, dispatches=[2, 3, 7])
    assert (result.exit_code, {dispatch.executed for dispatch in result.dispatches}) == (0, {"lowered"})


@pytest.mark.parametrize("path", FAULTS, ids=lambda path: path.name)
def test_a_fault_is_the_drivers(reference, path):
    trace = tracetool.open_trace(path)
    run_tool("spirv-val", trace.dispatches[0].kernel.shader.code, "--target-env", "vulkan1.3")
    assert tracetool.replay(trace, reference).exit_code == 0


@pytest.mark.parametrize(
    ("name", "verdict"), [("reduce", "mismatch"), ("mip-reduction", "mismatch"), ("list-walk", "crash")]
)
def test_lavapipe_has_its_known_faults(lavapipe, name, verdict):
    trace = tracetool.open_trace(ROOT / f"traces/driver-bugs/lavapipe-{name}")
    [dispatch] = tracetool.replay(trace, lavapipe).dispatches
    assert (dispatch.verdict, dispatch.executed) == (verdict, "native")
