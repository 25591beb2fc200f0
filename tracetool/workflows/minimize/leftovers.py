"""What of its owner's is still in a trace. Each line is counted from the bytes that are written."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracetool.spirv.module import Module
from tracetool.text import plural
from tracetool.trace.model import Dispatch, Kernel
from tracetool.workflows.minimize.trial import Case


@dataclass(frozen=True)
class Leftovers:
    original_data: bool
    """Whether any content of the original's buffers, or anything computed from it, is left."""
    input_bytes: int
    output_bytes: int
    """Those that are not zero, and came from the original's inputs and from its recording."""
    lines: tuple[str, ...]


def leftovers_of(case: Case, original: Dispatch) -> Leftovers:
    dispatch = case.dispatch
    counts = {index: int(np.count_nonzero(memory.before.read())) for index, memory in enumerate(dispatch.memories)}
    inputs = {index: count for index, count in counts.items() if count and index not in case.invented}
    recorded = dispatch.recording if case.outputs == "recorded" else {}
    outputs = sum(int(np.count_nonzero(data.read())) for data in recorded.values())

    if inputs:
        places = ", ".join(f"{count:,} in {_name(dispatch, index)}" for index, count in inputs.items())
        lines = [f"Original data is left: {plural(sum(inputs.values()), 'byte')} of inputs, besides zeros ({places})."]
    elif outputs:
        lines = ["Original data is left, in the outputs alone: the inputs are zeros or made-up numbers."]
    else:
        lines = ["No original data is left in any buffer: the inputs are zeros or made-up numbers."]
    if outputs:
        lines.append(f"The outputs are as recorded: {plural(outputs, 'byte')}, besides zeros.")
    elif dispatch.recording and not recorded:
        lines.append("The expected outputs are computed from these inputs.")
    lines += _state(dispatch, original)
    return Leftovers(bool(inputs or outputs), sum(inputs.values()), outputs, tuple(lines))


def leftovers_of_all(count: int) -> tuple[str, ...]:
    """Of a trace that was not cut."""
    return (
        f"All original data is left: every input, output and push constant of {plural(count, 'dispatch')}.",
        "So are the shaders, with any names and source text in them, and the names of dispatches, device and driver.",
    )


def _name(dispatch: Dispatch, memory: int) -> str:
    return " and ".join(str(buffer) for buffer in dispatch.buffers if buffer.memory == memory) or "addressed memory"


def _state(dispatch: Dispatch, original: Dispatch) -> Iterator[str]:
    kernel = dispatch.kernel
    if kernel:
        is_same = original.kernel and kernel.shader == original.kernel.shader
        what = "The shader is the original" if is_same else "The shader is what is left of the original"
        yield f"{what} ({plural(len(kernel.shader.code), 'byte')}), {_debug_information(kernel)}."
    kept = [f"its push constants ({plural(len(dispatch.push_constants), 'byte')})"] * any(dispatch.push_constants)
    kept += ["its specialization constants"] * bool(kernel and kernel.specialization)
    kept += ["its device addresses"] * any(memory.address is not None for memory in dispatch.memories)
    kept += [f'its name, "{dispatch.name}"'] * bool(dispatch.name)
    kept += ["the driver's message"] * bool(dispatch.failure)
    if dispatch.recorder and dispatch.recorder.executed != "reference":
        kept.append("the names of the device and driver that recorded it")
    if kept:
        yield f"Also kept from the original dispatch: {'; '.join(kept)}."


def _debug_information(kernel: Kernel) -> str:
    module = kernel.shader.module
    parts = ["its source text"] * _has_source(module)
    parts += ["file names and other strings"] * any(module.declared("OpString"))
    parts += ["the names of its variables"] * any(module.declared("OpName", "OpMemberName"))
    return f"with {', '.join(parts)}" if parts else "without names or source text"


def _has_source(module: Module) -> bool:
    """Either in OpSource, after the language, its version and the file, or in a string for the debug instructions."""
    in_source = any(len(each.operands) > 3 for each in module.declared("OpSource"))
    return in_source or any("\n" in each.string() for each in module.declared("OpString"))
