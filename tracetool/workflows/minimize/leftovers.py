"""Lists the user's data that remains in a minimized trace: all that `privacy.public_dispatch` lets through."""

from collections.abc import Iterator

import numpy as np

from tracetool.lazy_dataclass import dataclass
from tracetool.text import plural
from tracetool.trace.model import Dispatch
from tracetool.workflows.minimize.oracle import REFERENCE, Candidate
from tracetool.workflows.minimize.survey import Failure


@dataclass(frozen=True)
class Leftovers:
    original_data: bool
    """Whether any content of the original's buffers, or anything computed from it, is left."""
    input_bytes: int
    """Those that are not zero, and came from the original's inputs."""
    lines: tuple[str, ...]


def leftovers_of(candidate: Candidate, failure: Failure) -> Leftovers:
    dispatch = candidate.dispatch
    counts = {index: int(np.count_nonzero(memory.before.read())) for index, memory in enumerate(dispatch.memories)}
    inputs = {index: count for index, count in counts.items() if count and index not in candidate.invented}
    recorded = dispatch.recording if candidate.outputs == "recorded" else {}
    outputs = sum(int(np.count_nonzero(data.read())) for data in recorded.values())

    if inputs:
        places = ", ".join(f"{count:,} in {_name(dispatch, index)}" for index, count in inputs.items())
        lines = [f"Original data is left: {plural(sum(inputs.values()), 'byte')} of inputs, besides zeros ({places})."]
    elif outputs:
        lines = ["Original data is left, in the outputs alone: the inputs are zeros or made-up numbers."]
    else:
        lines = ["No original data is left in any buffer: the inputs are zeros or made-up numbers."]
    if candidate.withheld:
        lines.append(f"No output is stored: {candidate.withheld}.")
    elif outputs:
        lines.append(f"The outputs are as recorded: {plural(outputs, 'byte')}, besides zeros.")
    elif dispatch.recording and not recorded:
        lines.append("The expected outputs are computed from these inputs.")
    ours, theirs = dispatch.kernel, failure.dispatch.kernel
    lines += state_lines(dispatch, is_original_shader=bool(ours and theirs and ours.shader == theirs.shader))
    return Leftovers(bool(inputs or outputs), sum(inputs.values()), tuple(lines))


def state_lines(dispatch: Dispatch, *, is_original_shader: bool) -> list[str]:
    """Lines that describe all that a dispatch holds besides the contents of its buffers."""
    lines = []
    if kernel := dispatch.kernel:
        what = "the original's code" if is_original_shader else "what is left of the original's code"
        files = ", ".join(dict.fromkeys(each.string() for each in kernel.shader.module.declared("OpString")))
        lines.append(f"The shader is {what} ({plural(len(kernel.shader.code), 'byte')}), without names or source text.")
        if files:
            lines.append(f"It has line numbers, and the names of their files: {files}.")
    lines.append(f"Also kept from the original dispatch: {'; '.join(_state(dispatch))}.")
    return lines


def _name(dispatch: Dispatch, memory: int) -> str:
    return " and ".join(str(buffer) for buffer in dispatch.buffers if buffer.memory == memory) or "addressed memory"


def _state(dispatch: Dispatch) -> Iterator[str]:
    yield "its workgroups, subgroup size, robustness and push-constant ranges"
    yield "the bindings, sizes, types and layouts of its buffers"
    if any(each.image or each.sampler for each in dispatch.buffers):
        yield "the formats, extents, views and misuse of its images, and the settings of its samplers"
    if any(dispatch.push_constants):
        yield f"its push constants ({plural(len(dispatch.push_constants), 'byte')})"
    if dispatch.kernel and dispatch.kernel.specialization:
        yield "its specialization constants"
    if any(memory.address is not None for memory in dispatch.memories):
        yield "its device addresses"
    if dispatch.failure is not None:
        yield f"how it failed ({dispatch.failure})"
    if dispatch.recorder and dispatch.recorder != REFERENCE:
        yield "the names and versions of the device and driver that recorded it"
        if dispatch.recorder.properties:
            yield "that device's model ids, limits, features and matrix shapes"
