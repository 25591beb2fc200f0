"""From a dispatch's outputs to its verdict."""

from dataclasses import dataclass
from typing import Literal

from tracetool.trace.model import Dispatch, Outputs
from tracetool.verdict.difference import describe, unchanged
from tracetool.verdict.results import BufferResult, Judgement
from tracetool.verdict.views import views_of


@dataclass(frozen=True)
class CompareOptions:
    against: Literal["recorded", "reference"] | None = None
    """None: the recording where there is one, else the reference."""
    exact: bool = False


def compare(dispatch: Dispatch, outputs: Outputs, options: CompareOptions | None = None) -> Judgement:
    """Judge what a device wrote."""
    expected = dispatch.recording
    if 0 in dispatch.groups:
        expected = {index: dispatch.memories[index].before for index in dispatch.written} | expected
    buffers: list[BufferResult] = []
    for index, wanted in sorted(expected.items()):
        views = views_of(dispatch, index)
        if outputs[index] is wanted:
            buffers += [unchanged(view) for view in views if not view.stray]
            continue
        theirs, ours = wanted.read(), outputs[index].read()
        for view in views:
            result = describe(view, view.bits(theirs), view.bits(ours), view.bits(theirs) != view.bits(ours))
            buffers += [result] * bool(result.mismatched or not view.stray)
    if any(buffer.mismatched for buffer in buffers):
        return Judgement("mismatch", buffers=tuple(buffers))
    if set(dispatch.written) - expected.keys():
        return Judgement("inconclusive", "a buffer that it writes has no recorded output", tuple(buffers))
    return Judgement("identical", buffers=tuple(buffers))
