"""What an earlier dispatch got wrong is no fault of the shaders that read it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from chain.test_shared_buffers import pipeline
from checks.run_cases import Application
from tracetool import check
from tracetool.trace.data import InMemory
from tracetool.trace.model import Recorder

A_GPU = Recorder("Some GPU", "some driver")


def after_a_wrong_result():
    """The run's first dispatch leaves -8 where 8 is right."""
    app = Application()
    x, y = app.uploaded(4), app.buffer()
    app.dispatch("2.0 * x[i]", lambda values: -2 * values, x, y, recorder=A_GPU)
    return app, y


@pytest.mark.parametrize("is_replayed", [False, True])
def test_a_nan_made_of_a_drivers_wrong_result_accuses_no_shader(is_replayed, lavapipe):
    app, y = after_a_wrong_result()
    z, negative = app.buffer(), app.uploaded(-4)
    app.double(y, z, recorder=A_GPU)
    with np.errstate(invalid="ignore"):
        app.dispatch("sqrt(x[i])", np.sqrt, z, app.buffer(), recorder=A_GPU)
        app.dispatch("sqrt(x[i] + 1.0)", lambda values: np.sqrt(values + 1), negative, app.buffer(), recorder=A_GPU)
    results = check(app.trace, lavapipe if is_replayed else None).dispatches
    assert [each.blame for each in results] == ["none" if is_replayed else "driver", "none", "none", "shader"]
    assert "the wrong result of dispatch 0" in results[2].notes[0]
    assert [[one.kind for one in each.findings] for each in results] == [[], [], [], ["nan"]]


def negating(device, kernel):
    """A real device, with the signs of one kernel's outputs flipped."""

    def run(dispatch, options):
        execution = device.run(dispatch, options)
        flipped = {n: InMemory(-each.read().view(np.float32)) for n, each in execution.outputs.items()}
        return replace(execution, outputs=flipped) if dispatch.kernel == kernel else execution

    return SimpleNamespace(info=device.info, run=run)


def test_a_replay_that_goes_wrong_does_not_excuse_what_the_recorded_inputs_cause(lavapipe):
    app = Application()
    x, y = app.uploaded(-4), app.buffer()
    app.double(x, y, recorder=A_GPU)
    app.compute("sqrt(x[i])", np.sqrt, y, app.buffer())
    results = check(app.trace, negating(lavapipe, app.dispatches[0].kernel)).dispatches
    assert [each.blame for each in results] == ["driver", "shader"]


def test_in_a_hand_written_chain_the_next_dispatch_reads_the_replay(tmp_path, lavapipe):
    trace = pipeline(tmp_path, ["2.0 * x[i]", "sqrt(x[i])"])
    results = check(trace, negating(lavapipe, trace.dispatches[0].kernel)).dispatches
    assert [(each.blame, each.findings) for each in results] == [("driver", ()), ("none", ())]


@pytest.mark.parametrize(
    ("expression", "kind", "is_own"),
    [
        ("x[int(x[i])]", "out-of-bounds", False),
        ("float(uint(x[i]))", "uninitialized", False),
        ("0; if (x[i] < 0) y[0] = i", "race", False),
        ("0; for (float t = x[i]; t < 0; t *= 1.0) y[i] = t", "endless-loop", False),
        ("x[i + 1]", "out-of-bounds", True),
        ("x[i]; y[0] = i", "race", True),
    ],
)
def test_a_fault_stays_a_finding_unless_the_wrong_result_steers_the_shader(expression, kind, is_own):
    app, y = after_a_wrong_result()
    app.dispatch(expression, np.zeros_like, y, app.buffer())
    app.dispatches[1] = replace(app.dispatches[1].with_recording({}, A_GPU), failure="lost", failure_kind="device-lost")
    result = check(app.trace).dispatches[1]
    assert {each.kind for each in result.findings} == ({kind} if is_own else set())
    assert is_own or (result.blame == "undetermined" and "the wrong result of dispatch 0" in result.evidence)


SOFTMAX = "0; float most = -1.0 / 0.0; if (x[0] > most) most = x[0]; y[i] = exp((i < 4 ? x[0] : -1.0 / 0.0) - most)"


@pytest.mark.parametrize(("value", "blame"), [(np.nan, "application"), (-np.inf, "shader")])
def test_a_nan_that_a_maximum_skips_is_still_the_cause(value, blame):
    app = Application()
    app.compute(SOFTMAX, lambda values: values * np.nan, app.uploaded(value), app.buffer())
    assert app.findings() == [(0, "nan", blame)]


@pytest.mark.parametrize(("store", "blame"), [("y[i + 64] = 1", "undetermined"), ("", "driver")])
def test_a_crash_after_another_dispatchs_wild_store(store, blame):
    app = Application()
    app.dispatch(f"x[i]; {store}", np.copy, app.uploaded(), app.buffer(), recorder=A_GPU)
    app.double(app.uploaded(), app.buffer())
    app.dispatches[1] = replace(app.dispatches[1].with_recording({}, A_GPU), failure="it crashed")
    assert check(app.trace).dispatches[1].blame == blame
