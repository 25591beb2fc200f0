"""Running a dispatch, for its outputs and their bounds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tracetool.errors import SpirvError, TraceError, UnsupportedError
from tracetool.reference import control, interface
from tracetool.reference.lanes import Batch, Invocation, group_blocks, group_lists
from tracetool.reference.machine import Machine
from tracetool.reference.observers import Origin, Site, TaintedBranch
from tracetool.reference.program import program_of
from tracetool.reference.run import OutOfTimeError, Run, Settings
from tracetool.reference.spaces import Space
from tracetool.spirv.types import align
from tracetool.trace.data import Bytes, Data, InMemory, same_bytes
from tracetool.trace.limits import MIB
from tracetool.trace.model import Dispatch, Kernel, Outputs

__all__ = ["Evaluation", "Settings", "Shadow", "evaluate"]

SUBGROUP_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
DEFAULT_SUBGROUP_SIZE = 32
BATCH_LANES = 1 << 16
BATCH_BYTES = 96 * MIB
"""For the data of one batch. Bounds take up to four times as much again."""
MAX_WORKGROUP_BYTES = 256 * MIB

_MALFORMED = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    StopIteration,
    TypeError,
    ValueError,
)
"""What instructions raise when operands are not as SPIR-V demands. Checking each one first would double the work."""


@dataclass(frozen=True)
class Shadow:
    """What is known about each byte of an output, as `values.Planes` has it. None stands for zeros."""

    low: Bytes | None = None
    high: Bytes | None = None
    kinds: Bytes | None = None
    undefined: Bytes | None = None


@dataclass(frozen=True)
class Evaluation:
    status: Literal["ok", "timeout", "unsupported"]
    reason: str = ""
    outputs: Outputs = field(default_factory=dict)
    shadows: Mapping[int, Shadow] = field(default_factory=dict)
    origins: Mapping[int, Origin] = field(default_factory=dict)
    tainted_branches: tuple[TaintedBranch, ...] = ()
    subgroup_size: int = 0
    uses_layout: bool = False
    """Whether an invocation looked at its share of a matrix."""
    uses_subgroups: bool = False
    """Whether another subgroup size could give other outputs."""
    looping: tuple[Site, Invocation, int] | None = None
    """After a timeout: the open loop with the most turns, an invocation that is still in it, and those turns."""
    loses_sign_of_zero: bool = False
    """Whether even a copy may do so, as after `x < 0 ? 0 : x` has become max(x, 0)."""
    least_compared: float = math.inf
    """That may flush a denormal too, but none that is smaller than all the floats that were compared."""

    def reaching(self) -> list[Origin]:
        """The origins of the unpredictable values in the outputs."""
        planes = [shadow.undefined for shadow in self.shadows.values() if shadow.undefined is not None]
        codes = {int(code) for plane in planes for code in np.unique(plane[plane != 0])}
        return [self.origins[code] for code in sorted(codes, reverse=True)]


def evaluate(dispatch: Dispatch, settings: Settings | None = None) -> Evaluation:
    """Whatever the shader does is a result. Only damaged data raises."""
    settings = settings or Settings()
    kernel = dispatch.kernel
    if kernel is None or dispatch.unsupported is not None:
        return Evaluation("unsupported", dispatch.unsupported or "the shader was not recorded")
    try:
        size = settings.subgroup_size or kernel.subgroup_size or default_subgroup_size(kernel)
        if size not in SUBGROUP_SIZES:
            raise UnsupportedError(f"Vulkan has no subgroups of {size} invocations")
        run = Run(dispatch, program_of(kernel, size), settings)
    except (TraceError, UnsupportedError) as error:
        return Evaluation("unsupported", str(error))
    try:
        with np.errstate(all="ignore"):
            _run_batches(run)
    except OutOfTimeError:
        return Evaluation("timeout", f"the reference did not finish within {settings.timeout:g} s", looping=run.looping)
    except (UnsupportedError, SpirvError) as error:
        return Evaluation("unsupported", str(error))
    except MemoryError:
        return Evaluation("unsupported", "the reference ran out of memory")
    return _evaluation(run)


def default_subgroup_size(kernel: Kernel) -> int:
    """Cooperative matrices need whole subgroups along X."""
    reflection = kernel.reflection
    if reflection.matrices or kernel.full_subgroups:
        return math.gcd(reflection.workgroup_size[0], DEFAULT_SUBGROUP_SIZE)
    return DEFAULT_SUBGROUP_SIZE


def _run_batches(run: Run) -> None:
    program, settings, dispatch = run.program, run.settings, run.dispatch
    machine = None
    try:
        if program.workgroup_bytes > MAX_WORKGROUP_BYTES:
            raise UnsupportedError(
                f"one workgroup holds {program.workgroup_bytes // MIB} MiB, "
                f"and the reference allows {MAX_WORKGROUP_BYTES // MIB} MiB"
            )
        lanes = align(program.invocations, program.subgroup_size)
        most = max(1, min(BATCH_LANES // lanes, BATCH_BYTES // program.workgroup_bytes))
        if 0 in dispatch.groups:
            return
        everything = group_blocks(dispatch.groups, dispatch.base_group, most)
        for group_ids in everything if settings.groups is None else group_lists(settings.groups, most):
            batch = Batch(group_ids, program.workgroup_size, program.subgroup_size)
            machine = Machine(run, batch, interface.variable, control.call)
            for observer in settings.observers:
                observer.begin(batch)
            try:
                machine.call(program.entry.function, ())
            finally:
                # Pending sums refer back to the machine. Such cycles would keep every batch, and the run's memories.
                machine.clear()
                machine.cells.clear()
                machine.last_stored.clear()
            for observer in settings.observers:
                observer.end(batch)
            run.lanes_done += math.prod(batch.shape)
    except _MALFORMED as error:
        where = machine.step.site if machine is not None and machine.step else "the shader"
        cause = "calls nest too deeply" if isinstance(error, RecursionError) else f"{type(error).__name__}: {error}"
        raise SpirvError(f"the reference cannot make sense of {where}; is the module valid? ({cause})") from error


def _evaluation(run: Run) -> Evaluation:
    dispatch = run.dispatch
    indices = sorted({*dispatch.written, *dispatch.recording})
    # The results of atomic operations are predictable after all if invocations never met.
    void = [] if run.contended else [code for code, origin in run.origins.items() if origin.kind == "order"]
    shadows = {index: Shadow(*run.spaces[index].planes[1:]) for index in indices}
    for shadow in shadows.values():
        if void and shadow.undefined is not None:
            shadow.undefined[shadow.undefined <= max(void)] = 0
    return Evaluation(
        "ok",
        outputs={index: _output(dispatch, index, run.spaces[index]) for index in indices},
        shadows=shadows,
        origins=run.origins,
        tainted_branches=tuple(branch for (code, _), branch in run.tainted_branches.items() if code not in void),
        subgroup_size=run.program.subgroup_size,
        uses_layout=run.uses_layout,
        uses_subgroups=run.uses_subgroups,
        loses_sign_of_zero=run.program.loses_sign_of_zero,
        least_compared=run.least_compared,
    )


def _output(dispatch: Dispatch, index: int, space: Space) -> Data:
    recorded = dispatch.memories[index].after
    return recorded if recorded is not None and same_bytes(recorded.read(), space.data) else InMemory(space.data)
