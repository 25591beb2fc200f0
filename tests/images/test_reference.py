import pytest

from image_dispatches import CASES
from tracetool.reference import Settings, evaluate
from tracetool.verdict.comparison import CompareOptions
from tracetool.verdict.judge import compare


@pytest.mark.parametrize("bounds", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_the_reference_computes_what_numpy_does(name, bounds):
    dispatch = CASES[name]()
    evaluation = evaluate(dispatch, Settings(bounds=bounds))
    assert evaluation.status == "ok", evaluation.reason
    assert not evaluation.reaching() and not evaluation.tainted_branches
    assert compare(dispatch, evaluation.outputs, CompareOptions(exact=True)).verdict == "identical"
