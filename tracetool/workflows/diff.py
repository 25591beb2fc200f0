"""Compare two recordings of the same work."""

from dataclasses import replace
from itertools import zip_longest

import numpy as np

from tracetool.devices.base import Execution
from tracetool.errors import UnsupportedError
from tracetool.trace.addresses import relocate
from tracetool.trace.data import Data, InMemory, same_bytes
from tracetool.trace.model import Dispatch, Trace
from tracetool.verdict.comparison import CompareOptions
from tracetool.verdict.judge import judge, judge_ending
from tracetool.verdict.results import DispatchResult, Judgement, Result, is_pass
from tracetool.verdict.views import views_of
from tracetool.workflows.chain import resolved
from tracetool.workflows.selection import Progress


def diff(
    first: Trace, second: Trace, *, comparison: CompareOptions | None = None, progress: Progress | None = None
) -> Result:
    """The first trace gives the expected values, and the second the actual ones."""
    options = replace(comparison or CompareOptions(), against="recorded", withholds=False)
    first, second, results = resolved(first), resolved(second), []
    for index, (ours, theirs) in enumerate(zip_longest(first.dispatches, second.dispatches)):
        if ours and theirs:
            judged = _diff(ours, theirs, options)
        else:
            judged = Judgement("inconclusive", f"only the {'first' if ours else 'second'} trace has this dispatch")
        recorder = theirs and theirs.recorder
        device, executed = (recorder.device, recorder.executed) if recorder else ("", "native")
        where = (second.name, index, (theirs or ours).name, device, executed)
        results.append(DispatchResult(*where, judged.verdict, judged.reason, judged.buffers))
        if progress:
            progress()
    return Result(tuple(results))


def _diff(first: Dispatch, second: Dispatch, options: CompareOptions) -> Judgement:
    for which, dispatch in (("first", first), ("second", second)):
        if dispatch.unsupported is not None:
            return Judgement("unsupported", f"in the {which} trace: {dispatch.unsupported}")
    first, second = _in_binding_order(first), _in_binding_order(second)
    if other := next((part for part, value in _work(first).items() if _work(second)[part] != value), None):
        return Judgement("inconclusive", f"this is not the same work: the {other} differ")
    for which, dispatch in (("second", second), ("first", first)):
        if ending := judge_ending(Execution.recorded(dispatch)):
            return replace(ending, reason=f"in the {which} trace: {ending.reason}")
        if 0 not in dispatch.groups and {*first.written, *first.recording} - dispatch.recording.keys():
            return Judgement("inconclusive", f"the {which} trace has no recorded output; `tracetool record` makes one")
    addresses = {index: memory.address for index, memory in enumerate(first.memories) if memory.address is not None}
    try:
        if any(second.memories[index].address != address for index, address in addresses.items()):
            second = relocate(second, addresses)
    except UnsupportedError as error:
        return Judgement("unsupported", str(error))

    judged = _compare_recordings(first, second, options)
    if not is_pass(judged.verdict) and any(memory.host_active for memory in second.memories):
        from tracetool.reference import Settings
        from tracetool.verdict.host_writes import without_host_writes

        return _compare_recordings(first, without_host_writes(second, Settings(timeout=options.timeout)), options)
    return judged


def _compare_recordings(first: Dispatch, second: Dispatch, options: CompareOptions) -> Judgement:
    outputs = {index: _output(first, second, index) for index in {*first.written, *first.recording}}
    execution = replace(Execution.recorded(second), outputs=outputs)
    if cause := _other_input(first, second):
        exact = judge(first, execution, replace(options, exact=True)).judgement
        if exact.verdict == "identical":
            return exact
        reason = f"the outputs differ, but so {cause}; look at earlier dispatches"
        return Judgement("inconclusive", reason, exact.buffers)
    judged = judge(first, execution, options).judgement
    if judged.verdict == "mismatch" and _sizes_explain(first, second, execution, options):
        return Judgement("inconclusive", "the outputs differ, but so does the subgroup size", judged.buffers)
    return judged


def _sizes_explain(first: Dispatch, second: Dispatch, execution: Execution, options: CompareOptions) -> bool:
    """Whether the recordings were made with different subgroup sizes, and only that may set them apart."""
    assert first.kernel and second.kernel
    if len({first.kernel.subgroup_size, second.kernel.subgroup_size} - {None}) < 2:
        return False
    derived = CompareOptions("reference", timeout=options.timeout, withholds=False)
    if any(judge(each, Execution.recorded(each), derived).judgement.verdict == "mismatch" for each in (first, second)):
        return False
    # What is left of a mismatch by the user's own rules is rounding, if the derived bounds allow it.
    return not is_pass(judge(first, execution, replace(derived, against="recorded")).judgement.verdict)


def _in_binding_order(dispatch: Dispatch) -> Dispatch:
    """So that the memories of two traces pair up by index."""
    buffers = sorted(dispatch.buffers, key=lambda buffer: (buffer.set, buffer.binding, buffer.element))
    order = list(dict.fromkeys([*(buffer.memory for buffer in buffers), *range(len(dispatch.memories))]))
    place = {old: new for new, old in enumerate(order)}
    return replace(
        dispatch,
        memories=tuple(dispatch.memories[index] for index in order),
        buffers=tuple(replace(buffer, memory=place[buffer.memory]) for buffer in buffers),
    )


def _work(dispatch: Dispatch) -> dict[str, object]:
    assert dispatch.kernel
    return {
        "shaders": (dispatch.kernel.shader, dispatch.kernel.entry),
        "groups": (dispatch.groups, dispatch.base_group),
        "bindings": [(b.set, b.binding, b.element, b.memory, b.offset, b.size) for b in dispatch.buffers],
        "sizes of the buffers": [(memory.size, memory.address is None) for memory in dispatch.memories],
        "optimal matrices": [[(each.offset, each.shape) for each in memory.optimal] for memory in dispatch.memories],
    }


def _other_input(first: Dispatch, second: Dispatch) -> str | None:
    assert first.kernel and second.kernel
    if first.kernel.specialization != second.kernel.specialization:
        return "do the specialization constants"
    if first.push_constants != second.push_constants:
        return "do the push constants"
    reflection = first.kernel.reflection
    for index, (ours, theirs) in enumerate(zip(first.memories, second.memories, strict=True)):
        if ours.before.key == theirs.before.key:
            continue
        if ours.address is not None and reflection.reads_addresses:
            return f"does the input in memory {index}"
        for buffer in first.buffers:
            resource = first.resource_of(buffer)
            if buffer.memory != index or not resource or not resource.reads:
                continue
            if not same_bytes(first.bytes_of(buffer, before=True), second.bytes_of(buffer, before=True)):
                return f"does the input in {buffer}"
    return None


def _output(first: Dispatch, second: Dispatch, index: int) -> Data:
    """The second recording, but for elements that neither run changed: those hold what was there by chance."""
    ours, theirs = first.memories[index], second.memories[index]
    expected, actual = ours.after or ours.before, theirs.after or theirs.before
    if ours.before.key == theirs.before.key:
        return actual
    content, wanted, our_start, their_start = actual.copy(), expected.read(), ours.before.read(), theirs.before.read()
    for view in views_of(first, index):
        untouched = (view.bits(wanted) == view.bits(our_start)) & (view.bits(content) == view.bits(their_start))
        np.copyto(view.bits(content), view.bits(wanted), where=untouched)
    return InMemory(content)
