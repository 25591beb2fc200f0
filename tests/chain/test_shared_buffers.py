"""Hand-written traces whose dispatches share a named buffer."""

import numpy as np
import pytest
import yaml

from chain_cases import COUNT, SIZE, source
from support import ROOT
from tracetool.devices.base import RunOptions
from tracetool.devices.reference import ReferenceDevice
from tracetool.trace.reader import open_trace
from tracetool.verdict.comparison import CompareOptions
from tracetool.workflows.bisect.measurement import Request, measure
from tracetool.workflows.chain import resolved
from tracetool.workflows.check import check
from tracetool.workflows.replay import replay

X = np.random.default_rng(0).uniform(1, 2, COUNT).astype(np.float32)


def pipeline(folder, expressions, expected=None):
    """Each dispatch reads what the one before it wrote."""
    np.save(folder / "x.npy", X)
    dispatches = []
    for index, expression in enumerate(expressions):
        (folder / f"{index}.comp").write_text(source(expression))
        x = {"binding": 0, "name": f"h{index - 1}"} if index else {"binding": 0, "data": "x.npy"}
        y = {"binding": 1, "name": f"h{index}", "size": SIZE}
        dispatches.append({"shader": f"{index}.comp", "groups": [1, 1, 1], "buffers": [x, y]})
    if expected is not None:
        np.save(folder / "y.npy", expected.astype(np.float32))
        y["expected"] = "y.npy"
    (folder / "trace.yaml").write_text(yaml.safe_dump({"format": 2, "dispatches": dispatches}))
    return open_trace(folder)


def test_a_trace_without_placeholders_stays_the_same_object():
    trace = open_trace(ROOT / "traces/tile")
    assert resolved(trace) is trace


def test_placeholders_get_what_the_producers_wrote(tmp_path):
    trace = resolved(pipeline(tmp_path, ["2.0 * x[i]", "-x[i]", "x[i]"]))
    assert not trace.has_placeholders
    assert np.array_equal(trace.dispatches[2].array(0, before=True), -2 * X)


@pytest.mark.parametrize("chain", [False, True])
@pytest.mark.parametrize("dispatches", [None, [2]])
def test_replay_feeds_them(tmp_path, lavapipe, chain, dispatches):
    trace = pipeline(tmp_path, ["2.0 * x[i]", "-x[i]", "4.0 * x[i]"], -8 * X)
    assert replay(trace, lavapipe, dispatches=dispatches, chain=chain).verdict == "identical"


@pytest.mark.parametrize("chain", [False, True])
@pytest.mark.parametrize(("error", "verdict"), [(1e-7, "match"), (1e-3, "mismatch")])
def test_expected_values_may_come_from_other_roundings(tmp_path, chain, error, verdict):
    """The subtraction is exact, and magnifies the error of the quotient."""
    quotients = X.astype(float) / X[0] * (1 + error)
    trace = pipeline(tmp_path, ["x[i] / x[0]", "x[i] - 1.0"], quotients - 1)
    assert replay(trace, ReferenceDevice(), chain=chain).dispatches[1].verdict == verdict
    assert check(trace).exit_code == (verdict == "mismatch")
    measured = measure(Request("verdicts", (1,), 1, 60, CompareOptions()), trace, ReferenceDevice())
    assert measured.dispatches[1].verdict == verdict


def test_an_exact_pipeline_allows_no_error(tmp_path):
    trace = pipeline(tmp_path, ["-x[i]", "-x[i]"], np.nextafter(X, np.float32(3)))
    assert replay(trace, ReferenceDevice()).dispatches[1].verdict == "mismatch"


def test_nothing_is_judged_after_a_producer_that_failed(tmp_path):
    trace = pipeline(tmp_path, ["0.0; while (x[i] > 0.0) y[i] = 1.0", "x[i]", "x[i]"], 0 * X)
    results = replay(trace, ReferenceDevice(), run=RunOptions(timeout=0.1)).dispatches
    assert [each.verdict for each in results] == ["timeout", "unsupported", "unsupported"]
    assert "output of dispatch 0" in results[2].reason


def test_bytes_from_outside_a_buffer_are_not_passed_on(tmp_path, lavapipe):
    last = replay(pipeline(tmp_path, ["x[i + 64]", "x[i]"], X), lavapipe).dispatches[1]
    assert (last.verdict, last.buffers) == ("unsupported", ())
