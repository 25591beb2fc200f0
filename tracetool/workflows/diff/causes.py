"""Tells why two runs part at a dispatch."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracetool.capture.priorities import is_thinned
from tracetool.elements import ELEMENT_TYPES
from tracetool.text import dispatch_title, plural
from tracetool.trace.byte_sets import ByteSet
from tracetool.trace.events import Dispatched, Unrecorded
from tracetool.trace.model import Trace
from tracetool.trace.writers import ByMemory, Write, Writers
from tracetool.verdict.results import json_number
from tracetool.verdict.views import as_numbers
from tracetool.workflows.diff.contents import differing_elements
from tracetool.workflows.diff.order import swapped
from tracetool.workflows.diff.outlines import binding_order
from tracetool.workflows.diff.pairs import Pair
from tracetool.workflows.diff.results import Cause, Diffed, Difference, FirstDifference, Side
from tracetool.workflows.diff.supplied import Input, input_differences
from tracetool.workflows.naming import name_of, shown_type

_UNRECORDED = (
    "An input differs, and a command whose output the traces do not hold may have written it. "
    "`capture --all` records every dispatch."
)
_OTHER_STEPS = (
    "The size limit has left dispatches out, so these two may be different steps of their runs. "
    "`capture --dispatches` records the same ones of both."
)
_WRITERS = {
    "dispatch": "a buffer that dispatch {0.dispatch} writes",
    "host": "the host",
    "fill": "a vkCmdFillBuffer with {0.word:#x}",
    "update": "a vkCmdUpdateBuffer or a clear",
}


class Located(NamedTuple):
    input: Input
    offset: int
    """Of the first differing byte, within the range."""
    difference: Difference
    is_read: bool
    """False: the reference could not tell."""


class Run:
    """One of the two runs, up to the dispatch at which they part."""

    def __init__(self, side: Side, trace: Trace, index: int, unpaired: Container[int], unjudged: Container[int]):
        self.side, self.trace, self.unpaired = side, trace, unpaired
        self.index, self._unjudged = index, unjudged
        self._writers: dict[bool, Writers] = {}

    def writer_of(self, input: Input, offset: int, *, counts_paired: bool = False) -> Write | None:
        """Who wrote a byte in the input's range. None if the trace does not say how its dispatches share memory.

        With `counts_paired`, any dispatch counts as writing what it has bound for writing.
        """
        dispatch = self.trace.dispatches[self.index]
        if input.buffers:
            buffer = dispatch.buffer(input.buffers[0].binding, input.buffers[0].set, input.buffers[0].element)
            memory, offset = buffer.memory, buffer.offset + offset
        else:
            memory = binding_order(dispatch)[input.memory]
        if dispatch.memories[memory].allocation is None:
            return None
        if counts_paired not in self._writers:
            writers = Writers(self.trace) if counts_paired else Writers(self.trace, self._stores)
            self._writers[counts_paired] = writers.before(self.index)
        return next(self._writers[counts_paired].sources_of(dispatch, memory, ByteSet.span(offset, offset + 1))).write

    def may_have_computed_groups(self) -> bool:
        """Whether the dispatch is indirect, and a command whose output is not recorded may have written its counts."""
        writers = Writers(self.trace, self._stores)
        for _, event in writers.steps():
            if isinstance(event, Dispatched) and event.index == self.index:
                sources = writers.sources(*writers.resources.locate(event.indirect)) if event.indirect else iter(())
                return any(each.write.kind == "unknown" or each.write.dispatch in self._unjudged for each in sources)
        return False

    def place(self) -> int | None:
        """How many dispatches ran before this one, recorded or not. None if the trace has no events."""
        count = 0
        for event in self.trace.timeline.events if self.trace.timeline else ():
            if isinstance(event, Dispatched) and event.index == self.index:
                return count
            count += isinstance(event, Dispatched) or (isinstance(event, Unrecorded) and "Dispatch" in event.command)
        return None

    def _stores(self, index: int) -> ByMemory | None:
        """A dispatch that wrote the same in both runs is not what set a byte apart, so it counts as writing nothing."""
        if index not in self.unpaired and index not in self._unjudged:
            return {}
        dispatch = self.trace.dispatches[index]
        if set(dispatch.written) - dispatch.recording.keys():
            return None
        changed = {n: dispatch.memories[n].before.read() != after.read() for n, after in dispatch.recording.items()}
        return {n: ByteSet.of_mask(mask) for n, mask in changed.items()}


def inputs_that_are_read(pair: Pair, inputs: Sequence[Input], timeout: float) -> list[Located]:
    """The inputs whose differing bytes the shader loads. A bound range may hold much else."""
    if not inputs:
        return []
    from tracetool.reference import Settings, evaluate
    from tracetool.verdict.footprint import Footprint

    footprint = Footprint(pair.first)
    evaluation = evaluate(pair.first, Settings(timeout=timeout, bounds=False, observers=(footprint,)))
    return list(_located(pair, inputs, footprint.read if evaluation.status == "ok" else None))


def _located(pair: Pair, inputs: Sequence[Input], read: Sequence[NDArray[np.bool_]] | None) -> Iterator[Located]:
    for input in inputs:
        type = shown_type(pair.first, input.buffers[0]) if input.buffers else ELEMENT_TYPES["u32"]
        type = ELEMENT_TYPES["u8"] if input.ours.size % type.size else type
        count, found = 0, None
        for start, ours, theirs in differing_elements(input.ours, input.theirs, type.size):
            apart = ours != theirs
            if read:
                at = input.ours.offset + start * type.size
                apart &= read[input.memory][at : at + ours.nbytes].reshape(-1, type.size).any(axis=1)
            count += int(np.count_nonzero(apart))
            if found is None and count:
                one = slice(place := int(apart.argmax()), place + 1)
                byte = int((ours[one].view(np.uint8) != theirs[one].view(np.uint8)).argmax())
                values = [json_number(as_numbers(bits[one], type).item()) for bits in (ours, theirs)]
                found = start + place, byte, [float(type.spell(x)) if isinstance(x, float) else x for x in values]
        if found:
            element, byte, values = found
            detail = f"{type}; differing: {count:,} of {plural(input.ours.size // type.size, 'element')}"
            difference = Difference("input", f"element {element} of {input.name}", values[0], values[1], detail)
            yield Located(input, element * type.size + byte, difference, read is not None)


def explain(
    result: Diffed, pair: Pair, state: Sequence[Difference], inputs: Sequence[Located], runs: tuple[Run, Run]
) -> FirstDifference:
    found = FirstDifference(result.index, "device", result.name, result.second_index, "")
    differences, causes = list(state), list[tuple[Cause, str]]()
    for located in inputs:
        input, offset = located.input, located.offset
        fields = [each for each in input_differences(pair.first, pair.second, input) if each.kind == "uniform"]
        differences += fields or [located.difference]
        writes = [run.writer_of(input, offset) for run in runs]
        # The other run may have that dispatch too, where its trace does not.
        is_recorded = not any(each and each.kind == "unknown" for each in writes)
        for run, write in zip(runs, writes, strict=True):
            if is_recorded and write and write.dispatch is not None and write.dispatch in run.unpaired:
                writer = run.trace.dispatches[write.dispatch]
                name = name_of(writer.name, writer.kernel)
                what = f"{dispatch_title(write.dispatch, name)} of the {run.side} run"
                differences.append(
                    Difference("dispatch", what, detail="wrote that, and the other run does not have it")
                )
                causes.insert(0, ("host", "One run alone has a dispatch, and a later one reads its output."))
                if run.side == "first" and write.dispatch < found.index:
                    found = replace(found, index=write.dispatch, name=name, second_index=None)
                break
        else:
            causes.append(_of_an_input(pair, located, writes))
            if causes[-1][0] == "host" and (writers := _other_writers(located, runs)):
                differences.append(writers)
                causes[-1] = ("host", "Different commands wrote an input.")

    kinds = {each.kind for each in state}
    if "shader" in kinds and not inputs:
        # Another shader often comes with other workgroups and constants, which then are not the cause.
        along = " Some of its state differs with it." if kinds - {"shader"} else ""
        causes.append(("shader", f"Another shader got the same inputs.{along}"))
    elif kinds == {"groups"} and any(run.may_have_computed_groups() for run in runs):
        causes.append(("undetermined", _UNRECORDED))
    elif kinds and "shader" not in kinds:
        causes.append(("host", "The host supplied other parameters."))
    cause, message = min(
        causes, key=lambda each: each[0] == "undetermined", default=("device", _of_the_device(result, pair))
    )
    if cause in ("host", "shader") and _may_be_other_steps(runs):
        cause, message = "undetermined", _OTHER_STEPS
    if cause == "host" and (swap := swapped(runs[0].trace, runs[1].trace, found.index, runs[1].index - runs[0].index)):
        message = "The same dispatches ran in another order, and one writes what another uses."
        differences = [swap, *(each for each in differences if each.kind not in ("dispatch", "writer"))]
    return replace(found, cause=cause, message=message, differences=tuple(dict.fromkeys(differences)))


def _may_be_other_steps(runs: tuple[Run, Run]) -> bool:
    if not any(is_thinned(run.trace) for run in runs):
        return False
    first, second = (run.place() for run in runs)
    return first is None or first != second


def _of_an_input(pair: Pair, located: Located, writes: list[Write | None]) -> tuple[Cause, str]:
    kinds = {each.kind if each else None for each in writes}
    if kinds & {"unknown", "dispatch"}:
        return "undetermined", _UNRECORDED
    if not located.is_read and located.input.memory in pair.first.written:
        return (
            "undetermined",
            "A buffer differed before, and the reference could not tell whether the shader reads that.",
        )
    message = "The host supplied other data."
    if kinds & {"unwritten", "recycled"}:
        message = "The application gave the shader memory that nothing had written, in at least one run."
    elif None in kinds:
        message = "The dispatch was given other data. The trace does not say what wrote it."
    return "host", message + ("" if located.is_read else " The reference could not tell whether the shader reads it.")


def _other_writers(located: Located, runs: tuple[Run, Run]) -> Difference | None:
    """If the first differing byte comes from one kind of command here, and from another there."""
    first, second = (run.writer_of(located.input, located.offset, counts_paired=True) for run in runs)
    if not (first and second and {first.kind, second.kind} <= _WRITERS.keys()):
        return None
    if (first.kind, first.word) == (second.kind, second.word):
        return None
    ours, theirs = (
        _WRITERS[each.kind].format(each) + (", through a copy," if each.copies else "") for each in (first, second)
    )
    return Difference(
        "writer", located.difference.name, detail=f"comes from {ours} in the first run, and from {theirs} in the second"
    )


def _of_the_device(result: Diffed, pair: Pair) -> str:
    opening = "The same shader got the same inputs, and gave another result"
    if result.verdict in ("crash", "timeout"):
        return "The same shader got the same inputs, and finished in one run alone. `tracetool check` tells more."
    if result.verdict == "inconclusive":
        return f"{opening}. It is not known to be wrong: {result.reason}."
    if result.verdict == "match":
        return f"{opening}, within what is allowed."
    if pair.first.recorder == pair.second.recorder:
        return f"{opening}. A race in the shader does that too: `tracetool check` tells whose fault it is."
    return f"{opening}. `tracetool check` tells which is wrong, and whose fault it is."
