"""The one function that turns a dispatch and an execution of it into a verdict."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tracetool.devices.base import Execution
from tracetool.trace.model import Dispatch
from tracetool.verdict.compare import CompareOptions, Examination, compare, examine
from tracetool.verdict.results import EXIT_CODES, Judgement

if TYPE_CHECKING:
    from tracetool.reference.evaluation import Evaluation


def judge(
    dispatch: Dispatch,
    execution: Execution,
    options: CompareOptions | None = None,
    evaluation: "Evaluation | None" = None,
) -> Examination:
    """`evaluation` is a run of the reference with bounds, if the caller has one already."""
    if execution.status != "ok":
        return Examination(Judgement(execution.status, execution.reason))
    options = replace(options or CompareOptions(), subgroup_size=execution.subgroup_size)
    if execution.outputs == dispatch.recording and options.against != "reference":  # the very same objects
        examined = Examination(compare(dispatch, execution.outputs, options, evaluation))
    else:
        examined = examine(dispatch, execution.outputs, options, evaluation)
    if execution.flaky_crash and EXIT_CODES[examined.judgement.verdict] == 0:
        return Examination(replace(examined.judgement, verdict="inconclusive", reason=execution.flaky_crash))
    return examined
