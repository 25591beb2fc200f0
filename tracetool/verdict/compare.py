"""From a dispatch's outputs to its verdict. The reference executor is loaded only once bits differ."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from tracetool.trace.data import same_bytes
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.trace.model import Dispatch, Outputs
from tracetool.verdict.difference import unchanged
from tracetool.verdict.results import Judgement
from tracetool.verdict.views import View, views_of

if TYPE_CHECKING:
    from tracetool.reference.evaluation import Evaluation


@dataclass(frozen=True)
class CompareOptions:
    against: Literal["recorded", "reference"] | None = None
    """None: the recording where there is one, else the reference."""
    exact: bool = False
    rtol: float | None = None
    atol: float | None = None
    ulp: int | None = None
    """Any of these three replaces the derived bounds. A float passes within `atol + rtol * |expected|` or `ulp`."""
    subgroup_size: int | None = None
    """What the device used, for a kernel that states none."""
    timeout: float = DEFAULT_TIMEOUT
    """Seconds for one run of the reference."""

    @property
    def has_tolerances(self) -> bool:
        return (self.rtol, self.atol, self.ulp) != (None, None, None)


@dataclass(frozen=True, eq=False)
class ViewComparison:
    """Arrays with one entry for each element. Values are bits."""

    view: View
    """Its type is the float's where a shader packs floats into words."""
    expected: NDArray[Any]
    actual: NDArray[Any]
    wrong: NDArray[Any]
    undecided: NDArray[Any]
    low: NDArray[Any]
    high: NDArray[Any]
    """The range that the reference allows, or the expected value where the reference was not asked."""
    error: NDArray[Any]
    """In units of the bound, so above 1 where it is wrong."""


@dataclass(frozen=True)
class Examination:
    judgement: Judgement
    views: tuple[ViewComparison, ...] = ()
    evaluation: "Evaluation | None" = None
    """The run of the reference, if one was needed."""


def compare(
    dispatch: Dispatch, outputs: Outputs, options: CompareOptions | None = None, evaluation: "Evaluation | None" = None
) -> Judgement:
    """Judge what a device wrote."""
    options = options or CompareOptions()
    expected = recorded_outputs(dispatch, options)
    if set(dispatch.written) <= expected.keys() and (expected or options.against != "reference"):
        pairs = ((outputs[index], wanted) for index, wanted in expected.items())
        if all(ours is wanted or same_bytes(ours.read(), wanted.read()) for ours, wanted in pairs):
            views = (view for index in sorted(expected) for view in views_of(dispatch, index))
            return Judgement("identical", buffers=tuple(unchanged(view) for view in views if not view.stray))
    return examine(dispatch, outputs, options, evaluation).judgement


def examine(
    dispatch: Dispatch, outputs: Outputs, options: CompareOptions | None = None, evaluation: "Evaluation | None" = None
) -> Examination:
    """`compare`, with what it found for each element.

    Given an `evaluation` with bounds, it runs nothing, and leaves races and the layout of matrices to the caller.
    """
    from tracetool.verdict.examination import examination

    return examination(dispatch, outputs, options or CompareOptions(), evaluation)


def recorded_outputs(dispatch: Dispatch, options: CompareOptions) -> Outputs:
    """The expected outputs that do not come from the reference."""
    recording = {} if options.against == "reference" else dispatch.recording
    if 0 in dispatch.groups:
        return {index: dispatch.memories[index].before for index in dispatch.written} | recording
    return recording
