"""Tells why two runs part at a dispatch."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracetool.elements import ELEMENT_TYPES
from tracetool.text import plural
from tracetool.trace.model import Trace
from tracetool.verdict.views import as_numbers
from tracetool.workflows.diff.contents import differing_elements
from tracetool.workflows.diff.origins import Origin, origin_of
from tracetool.workflows.diff.outlines import binding_order
from tracetool.workflows.diff.pairs import Pair
from tracetool.workflows.diff.results import Diffed, Difference, FirstDifference
from tracetool.workflows.diff.supplied import Input, input_differences
from tracetool.workflows.naming import name_of, number_of, shown_type


class Run(NamedTuple):
    trace: Trace
    dispatch: int
    unpaired: Container[int]
    suspects: Container[int]
    """The unpaired dispatches, and those that could not be compared."""


class Located(NamedTuple):
    input: Input
    offset: int
    """Of the first differing byte, within the range."""
    difference: Difference


def inputs_that_are_read(pair: Pair, inputs: Sequence[Input], timeout: float) -> tuple[list[Located], bool]:
    """Those whose differing bytes the shader loads, and whether that is known. A bound range may hold much else."""
    from tracetool.reference import Settings, evaluate
    from tracetool.verdict.footprint import Footprint

    footprint = Footprint(pair.first)
    evaluation = evaluate(pair.first, Settings(timeout=timeout, bounds=False, observers=(footprint,)))
    is_known = evaluation.status == "ok"
    return list(_located(pair, inputs, footprint.read if is_known else None)), is_known


def _located(pair: Pair, inputs: Sequence[Input], read: Sequence[np.ndarray] | None) -> Iterator[Located]:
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
                values = [number_of(as_numbers(bits[one], type).item()) for bits in (ours, theirs)]
                found = start + place, byte, [float(type.spell(x)) if isinstance(x, float) else x for x in values]
        if found:
            element, byte, values = found
            detail = f"{type}; differing: {count:,} of {plural(input.ours.size // type.size, 'element')}"
            difference = Difference("input", f"element {element} of {input.name}", values[0], values[1], detail)
            yield Located(input, element * type.size + byte, difference)


def explain(
    result: Diffed,
    pair: Pair,
    state: Sequence[Difference],
    inputs: Sequence[Located],
    is_known: bool,
    runs: tuple[Run, Run],
) -> FirstDifference:
    """`inputs` are those that the shader reads, if that `is_known`."""
    differences, uploads, doubts = list(state), 0, []
    is_unwritten = False
    index, name, second_index = result.index, result.name, result.second_index
    for input, offset, difference in inputs:
        fields = [each for each in input_differences(pair.first, pair.second, input) if each.kind == "uniform"]
        places = (input.memory, input.ours.offset + offset), (input.their_memory, input.theirs.offset + offset)
        origins = [_origin(run, *place) for run, place in zip(runs, places, strict=True)]
        differences += fields or [difference]
        for side, run, origin in zip(("first", "second"), runs, origins, strict=True):
            if origin.kind == "dispatch" and origin.dispatch is not None and origin.dispatch in run.unpaired:
                writer = run.trace.dispatches[origin.dispatch]
                label = name_of(writer.name, writer.kernel)
                what = f"dispatch {origin.dispatch}{f' ({label})' if label else ''} of the {side} run"
                differences.append(
                    Difference("dispatch", what, detail="wrote it, and the other run has no such dispatch")
                )
                if side == "first" and origin.dispatch < index:
                    index, name, second_index = origin.dispatch, label, None
                break
        else:
            if doubt := next((each for each in origins if each.kind in ("dispatch", "unrecorded")), None):
                doubts.append(doubt)
            elif not is_known and input.memory in pair.first.written and not fields:
                doubts.append(Origin("unwritten"))
            else:
                uploads += 1
                is_unwritten = is_unwritten or any(each.kind == "unwritten" for each in origins)
    found = FirstDifference(index, "host", name, second_index, "", tuple(dict.fromkeys(differences)))
    kinds = {each.kind for each in differences}
    if "dispatch" in kinds:
        return replace(
            found, message="The application ran a dispatch in one run alone, and a later one reads its output."
        )
    # Another shader often comes with other workgroups and constants, which then are not the cause.
    if "shader" in kinds and not inputs:
        along = " Some of its state differs with it." if kinds - {"shader"} else ""
        return replace(found, cause="shader", message=f"Another shader got the same inputs.{along}")
    if kinds - {"shader", "input", "uniform"} or (uploads and (is_known or "uniform" in kinds)):
        what = "other data" if uploads else "other parameters"
        never = " The shader reads memory that nothing wrote in at least one run." if is_unwritten else ""
        return replace(found, message=f"The host supplied {what}.{never}")
    if doubts and doubts[0].kind == "unwritten":
        message = (
            "A buffer differed before the dispatch, and the reference could not tell whether the shader reads that."
        )
        return replace(found, cause="undetermined", message=message)
    if doubts:
        command = doubts[0].command or f"dispatch {doubts[0].dispatch}"
        message = (
            f"An input differs, and a command whose output the traces do not hold may have written it ({command}). "
            "`capture --all` records every dispatch."
        )
        return replace(found, cause="undetermined", message=message)
    if uploads:
        return replace(
            found, message="The host supplied other data. The reference could not tell whether the shader reads it."
        )
    return replace(found, cause="device", message=_of_the_device(result, pair))


def _origin(run: Run, memory: int, offset: int) -> Origin:
    own = binding_order(run.trace.dispatches[run.dispatch])[memory]
    return origin_of(run.trace, run.dispatch, own, offset, run.suspects)


def _of_the_device(result: Diffed, pair: Pair) -> str:
    opening = "The same shader got the same inputs, and gave another result"
    if result.verdict in ("crash", "timeout"):
        return "The same shader got the same inputs, and finished in one run alone. `tracetool check` tells more."
    if result.verdict == "inconclusive":
        return f"{opening}. It is not known to be wrong: {result.reason}."
    if result.verdict == "match":
        return f"{opening}, within what a correct device may produce."
    if pair.first.recorder == pair.second.recorder:
        return f"{opening}. A race or a missing barrier does that too: `tracetool check` tells whose fault it is."
    return f"{opening}. `tracetool check` tells which is wrong, and whose fault it is."
