"""The reference against NumPy, and real devices against the reference."""

import numpy as np
import pytest

from lowering.checks import validate
from nvidia import cases
from nvidia.cases import CASES, VECTOR_CASES, judged, spoiled
from support import ROOT
from tracetool import open_trace, replay
from tracetool.devices.base import RunOptions
from tracetool.elements import ELEMENT_TYPES
from tracetool.reference import elementwise, evaluate
from tracetool.reference.instructions import coopvec
from tracetool.trace.data import InMemory

PASSING = ("identical", "match")


def assert_passes(device, work, executed, **options):
    execution = device.run(work, RunOptions(**options))
    assert (execution.status, execution.executed) == ("ok", executed), execution.reason
    judgement = judged(work, execution.outputs)
    assert judgement.verdict in PASSING, judgement


@pytest.mark.parametrize("name", CASES)
def test_the_reference_takes_numpys_result_and_no_wrong_one(name):
    work = CASES[name]()
    assert judged(work).verdict in PASSING, judged(work)
    assert judged(work, spoiled(work)).verdict == "mismatch"


@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
def test_a_device_that_narrows_its_inputs_is_not_blamed(name):
    work = CASES[name]()
    type, bias = ELEMENT_TYPES[name].dtype, work.array(2)
    weights = work.bytes_of(work.buffer(1), before=True).view(type)[: 40 * 24].reshape(40, 24)
    y = cases.wide(work.array(0).astype(type)) @ cases.wide(weights).T + bias
    assert judged(work, {3: InMemory(y.astype(np.float16))}).verdict in ("match", "inconclusive")


@pytest.mark.parametrize("name", ["materials", "f16-columns", "softmax-subgroup", "norms", "quantized-product"])
def test_working_in_bands_changes_nothing(name, monkeypatch):
    work = CASES[name]()
    whole = evaluate(work).outputs
    monkeypatch.setattr(elementwise, "ELEMENTS_AT_ONCE", 300)
    monkeypatch.setattr(coopvec, "WEIGHTS_AT_ONCE", 100)
    for index, data in evaluate(work).outputs.items():
        np.testing.assert_array_equal(data.read(), whole[index].read())


@pytest.mark.parametrize("name", CASES)
def test_lowered(lavapipe, name):
    work = CASES[name]()
    validate(lavapipe.route(work, RunOptions()).dispatch.kernel.shader)
    assert_passes(lavapipe, work, "lowered")


@pytest.mark.parametrize("build", [lambda: cases.softmax("Subgroup", 8, 16, 8), lambda: cases.norms(8, 8)])
def test_lavapipes_own_reductions_and_per_element_operations(lavapipe, build):
    assert_passes(lavapipe, build(), "native", native=True)


@pytest.mark.parametrize("name", ["rounding", "trainer"])
def test_what_a_gpu_computed_is_within_the_bounds(name):
    for work in open_trace(ROOT / "traces/extensions" / name).dispatches:
        assert work.recorder.device == "NVIDIA H200"
        assert judged(work).verdict in PASSING, work.name


def test_a_capture_with_optimal_layouts_replays_on_another_device(lavapipe):
    result = replay(open_trace(ROOT / "traces/extensions/trainer"), lavapipe)
    assert result.exit_code == 0
    assert [each.executed for each in result.dispatches] == ["lowered", "lowered", "native", "lowered", "native"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_on_an_nvidia_gpu(nvidia, name):
    if name == "gradient-f32" and not nvidia.capabilities.properties["cooperativeVectorTrainingFloat32Accumulation"]:
        assert "does not accumulate f32" in nvidia.run(CASES[name](), RunOptions(native=True)).reason
    else:
        assert_passes(nvidia, CASES[name](), "native", native=True)


@pytest.mark.gpu
@pytest.mark.parametrize("name", VECTOR_CASES)
def test_lowered_on_a_gpu(gpu, name):
    assert_passes(gpu, CASES[name](), "lowered", lower=True)
