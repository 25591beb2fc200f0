"""How a valid shader differs from what its author meant. A mistake shows in what the dispatch gives without it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.checks.candidate_fixes import Fix, matrix_fixes, other_push_constants, scalar_fixes, with_signed_operands
from tracetool.checks.locations import location_of
from tracetool.checks.observation import fits_recording
from tracetool.reference import Access, Array, Evaluation, Settings, Site, evaluate
from tracetool.trace.data import InMemory, same_data
from tracetool.trace.model import Buffer, Dispatch
from tracetool.verdict.per_element import against_reference
from tracetool.verdict.reach import MarkAccesses, Reach

_Candidate = tuple[Dispatch, str]
_MOST_OF_A_KIND = 24
_SHARE_OF_TIMEOUT = 0.5
_LEAST_SECONDS = 0.02


def known_mistake_behind(dispatch: Dispatch, settings: Settings) -> str:
    """The mistake without which the shader gives its recording, if there is one."""
    first = evaluate(dispatch, settings)
    if first.status != "ok":
        return ""
    # A change may make a loop endless.
    brief, spent = replace(settings, timeout=2 * first.work + _LEAST_SECONDS), 0.0
    for fixed, sentence in _candidates(dispatch):
        evaluation = evaluate(fixed, brief)
        if evaluation.status == "ok" and fits_recording(fixed, evaluation):
            return sentence
        if (spent := spent + evaluation.work) > settings.timeout * _SHARE_OF_TIMEOUT:
            break
    return _load_across_rows(dispatch, first, settings)


def lost_signs(dispatch: Dispatch, evaluation: Evaluation, settings: Settings) -> list[str]:
    """A note if negative elements that are taken as unsigned reach an output."""
    module = dispatch.kernel.shader.module if dispatch.kernel and evaluation.status == "ok" else None
    signed = with_signed_operands(module) if module else None
    if signed is None:
        return []
    other = evaluate(dispatch.with_module(signed[0]), replace(settings, bounds=False))
    if all(same_data(each, evaluation.outputs[index]) for index, each in other.outputs.items()):
        return []
    return [f"{signed[1]}, and the result is another with the SignedComponents operands"]


def _candidates(dispatch: Dispatch) -> Iterator[_Candidate]:
    """Changed dispatches to try. Fixes of an instruction come before those that say how the data is misread."""
    assert dispatch.kernel
    module = dispatch.kernel.shader.module

    def applied(fixes: Iterator[Fix]) -> Iterator[_Candidate]:
        return ((dispatch.with_module(fixed), sentence) for fixed, sentence in fixes)

    kinds = [applied(each(module)) for each in (matrix_fixes, other_push_constants, scalar_fixes)]
    return chain.from_iterable(islice(each, _MOST_OF_A_KIND) for each in (*kinds, _rearranged(dispatch)))


def _rearranged(dispatch: Dispatch) -> Iterator[_Candidate]:
    """The dispatch with one of its matrices as the shader takes it to be."""
    for buffer in dispatch.buffers:
        is_output = dispatch.is_written(buffer)
        if not dispatch.resource_of(buffer) or (is_output and buffer.memory not in dispatch.recording):
            continue
        matrices = _as_matrices(dispatch.array_of(buffer, before=not is_output))
        if matrices is None:
            continue
        rows, columns = matrices.shape[-2:]
        does = f"The shader {'writes' if is_output else 'reads'} {buffer}"
        sentence = (
            f"{does} transposed: it gives the expected output with that matrix as {columns}×{rows}, column by column"
        )
        yield _with_content(dispatch, buffer, matrices.swapaxes(-1, -2)), sentence
        for length in (each for each in _sizes_in(dispatch) if 1 < each < columns and not is_output):
            sentence = (
                f"{does} with the wrong stride: its rows lie {columns} elements apart, and it gives the expected "
                f"output if they lie {length} apart"
            )
            yield _with_content(dispatch, buffer, matrices[..., :length]), sentence
            masked = matrices.copy()
            masked[..., length:] = 0
            sentence = (
                f"{does} across the end of its rows: it gives the expected output if each has zeros after its first "
                f"{length} elements, so the last load of a row needs a mask"
            )
            yield _with_content(dispatch, buffer, masked), sentence


def _as_matrices(values: NDArray[Any]) -> NDArray[Any] | None:
    if values.ndim > 1:
        return values if min(values.shape[-2:]) > 1 else None
    side = math.isqrt(values.size)
    return values.reshape(side, side) if side > 1 and side * side == values.size else None


def _sizes_in(dispatch: Dispatch) -> list[int]:
    """The numbers that may be the length of a row."""
    assert dispatch.kernel
    pushed = np.frombuffer(dispatch.push_constants, np.uint32, len(dispatch.push_constants) // 4).tolist()
    extents = [extent for buffer in dispatch.buffers for extent in buffer.shape or ()]
    return list(dict.fromkeys([*pushed, *(bits for _, bits in dispatch.kernel.specialization), *extents]))


def _with_content(dispatch: Dispatch, buffer: Buffer, values: NDArray[Any]) -> Dispatch:
    """Replaces the start of an input, or of an expected output."""
    memory = dispatch.memories[buffer.memory]
    expected = memory.after if dispatch.is_written(buffer) else None
    content = (memory.before if expected is None else expected).read().copy()
    content[buffer.offset : buffer.offset + values.nbytes] = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    before, after = (InMemory(content), None) if expected is None else (memory.before, InMemory(content))
    return dispatch.with_memories({buffer.memory: replace(memory, before=before, after=after)})


def _load_across_rows(dispatch: Dispatch, first: Evaluation, settings: Settings) -> str:
    """Where rows lie side by side, no change to the data can mask such a load. So this follows what it reads."""
    assert dispatch.kernel
    written = {buffer.shape for buffer in dispatch.buffers if dispatch.is_written(buffer)}
    crossings: dict[Site, str] = {}

    def crossing(access: Access) -> Array | None:
        buffer = access.region.buffer
        if access.kind != "read" or not (buffer and buffer.shape and len(buffer.shape) > 1):
            return None
        # A shader that treats each element alike need not mind the rows.
        if access.matrix is None and buffer.shape in written:
            return None
        row = buffer.shape[-1] * dispatch.type_of(buffer).size
        where: Array = access.active & (access.offsets % row + access.size > row) & (access.size <= row)
        if where.any():
            crossings.setdefault(access.site, f"{buffer}, whose rows have {buffer.shape[-1]} elements")
        return where

    views = against_reference(dispatch, dispatch.recording, first).views
    if not (Reach(dispatch, settings, MarkAccesses(crossing)).covers(views) and crossings):
        return ""
    site, rows = next(iter(crossings.items()))
    return (
        f"{location_of(dispatch.kernel.shader.module, site)} loads across the end of a row of {rows}, and what it "
        "takes from the next row reaches every element that differs; mask the last load of a row, or pad the rows"
    )
