"""Chooses the element to explain: the one that is asked for, else the first wrong one, else the first NaN."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from tracetool.devices.base import Execution
from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass
from tracetool.reference import Settings, Triple
from tracetool.trace.data import InMemory, same_bytes
from tracetool.trace.model import Buffer, Dispatch
from tracetool.verdict.comparison import CompareOptions, Examination
from tracetool.verdict.footprint import Footprint
from tracetool.verdict.judge import judge
from tracetool.verdict.prediction import predict
from tracetool.verdict.views import View, as_numbers, views_of
from tracetool.workflows.explain.writers import writing_group
from tracetool.workflows.naming import shown_type

_FEW_GROUPS = 8
_SMALL = 1 << 20
"""A dispatch with few workgroups, or with less memory than this, is judged whole at once."""


@dataclass(frozen=True)
class Element:
    view: View
    index: int
    why: Literal["chosen", "wrong", "nan"]

    @property
    def byte(self) -> int:
        return self.view.offset + self.index * self.view.type.size


def view_of(dispatch: Dispatch, buffer: Buffer) -> View:
    type = shown_type(dispatch, buffer)
    return View(buffer.memory, buffer.offset, buffer.size - buffer.size % type.size, type, buffer)


def chosen_element(dispatch: Dispatch, buffer: Buffer | None, index: int) -> Element:
    written = {(each.memory, each.offset): each for each in dispatch.buffers if dispatch.is_written(each)}
    if buffer is None and len(written) != 1:
        names = ", ".join(map(str, written.values())) or "none"
        raise TracetoolError(f"--index needs --binding, since the dispatch may write {names}")
    view = view_of(dispatch, buffer or next(iter(written.values())))
    if not 0 <= index < view.count:
        raise TracetoolError(f"{view.buffer} has {view.count:,} values of {view.type}, so none has the index {index}")
    return Element(view, index, "chosen")


def examine(dispatch: Dispatch, execution: Execution, settings: Settings, *, may_sample: bool) -> Examination:
    """Judges against the reference. With `may_sample` it stops if a few workgroups of a large dispatch are wrong.

    A race with the other workgroups looks the same, so the caller must see the wrong workgroup fail by itself.
    """
    options = CompareOptions("reference", timeout=settings.timeout)
    is_large = math.prod(dispatch.groups) > _FEW_GROUPS and sum(each.size for each in dispatch.memories) > _SMALL
    if may_sample and is_large and execution.status == "ok" and dispatch.reflection:
        footprint, groups = Footprint(dispatch), list(dict.fromkeys(_likely_wrong(dispatch, execution, settings)))
        prediction = predict(dispatch, replace(settings, groups=groups, observers=(footprint,)))
        evaluation = prediction.evaluation
        if evaluation.status == "ok" and not _may_meet_others(footprint) and not prediction.races.contested:
            outputs = {
                memory: InMemory(np.where(footprint.written[memory], each.read(), evaluation.outputs[memory].read()))
                for memory, each in execution.outputs.items()
                if memory in evaluation.outputs
            }
            examined = judge(dispatch, replace(execution, outputs=outputs), options, evaluation)
            if examined.judgement.verdict == "mismatch":
                return examined
    return judge(dispatch, execution, options)


def _may_meet_others(footprint: Footprint) -> bool:
    """Atomic operations make an element the work of several workgroups."""
    return any(kind == "atomic" for _, kind in footprint.touches)


def _likely_wrong(dispatch: Dispatch, execution: Execution, settings: Settings) -> Iterator[Triple]:
    """The one furthest from the recording, and the corners, which have the edge tiles."""
    for memory, recorded in dispatch.recording.items():
        if memory in execution.outputs and not same_bytes(recorded.read(), execution.outputs[memory].read()):
            view = views_of(dispatch, memory)[0]
            ours, theirs = (view.bits(each.read()) for each in (recorded, execution.outputs[memory]))
            if (places := np.flatnonzero(ours != theirs)).size:
                apart = np.subtract(*(as_numbers(each[places], view.type).astype(float) for each in (ours, theirs)))
                byte = view.offset + int(places[np.abs(apart).argmax()]) * view.type.size
                yield from filter(None, [writing_group(dispatch, memory, byte, settings)])
    ends = ((base, base + count - 1) for base, count in zip(dispatch.base_group, dispatch.groups, strict=True))
    yield from ((x, y, z) for x, y, z in itertools.product(*ends))


def first_wrong(examined: Examination, buffer: Buffer | None = None, like: Element | None = None) -> Element | None:
    """The one at the place of `like` comes first, if it is wrong."""
    views = examined.views if examined.judgement.verdict == "mismatch" else ()
    for each in views if like else ():
        assert like
        place = (like.byte - each.view.offset) // each.view.type.size
        if each.view.memory == like.view.memory and 0 <= place < each.view.count and each.wrong[place]:
            return Element(each.view, place, "wrong")
    for each in views:
        view, wrong = each.view, each.wrong
        if buffer:
            bytes_ = view.offset + np.arange(view.count) * view.type.size
            wrong = wrong & (view.memory == buffer.memory) & (bytes_ >= buffer.offset) & (bytes_ < buffer.range.stop)
        if wrong.any():
            return Element(view, int(wrong.argmax()), "wrong")
    return None


def first_nan(dispatch: Dispatch, execution: Execution, buffer: Buffer | None, *, only_new: bool) -> Element | None:
    """One that the dispatch changed comes before one that was there."""
    found = []
    for each in [buffer] if buffer else filter(dispatch.is_written, dispatch.buffers):
        view, before = view_of(dispatch, each), dispatch.memories[each.memory].before
        if view.type.kind == "float" and view.size:
            bits = view.bits(execution.outputs.get(each.memory, before).read())
            with np.errstate(invalid="ignore"):
                is_nan = np.isnan(bits.view(view.type.dtype))
            if is_nan.any():
                is_new = is_nan & (bits != view.bits(before.read()))
                found.append(
                    (not is_new.any(), Element(view, int((is_new if is_new.any() else is_nan).argmax()), "nan"))
                )
    is_old, element = min(found, key=lambda each: each[0], default=(True, None))
    return None if is_old and only_new else element
