"""The jobs that the driver's process is sent, their outcomes, and how jobs are pickled."""

import io
import pickle
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any, NamedTuple

from tracetool.devices.base import Executable, MemoryBarrier
from tracetool.devices.vulkan.feature_filter import Plan
from tracetool.errors import TracetoolError, UnsupportedError
from tracetool.trace.data import Data
from tracetool.trace.model import Buffer, Dispatch, Kernel, Memory, Shader

RESIDENT_FROM = 64 * 1024
"""Inputs of this size and more stay on the device. Smaller ones cost less to copy than to keep track of."""


class Done(NamedTuple):
    outputs: dict[int, Data | None]
    """None for one that equals its recording."""
    seconds: float | None
    addresses: dict[int, int]
    """Where the memories that have a device address lay."""
    executables: tuple[Executable, ...] = ()


Outcome = Done | TracetoolError
"""An error says why the job was not run."""


class Job(NamedTuple):
    dispatch: Dispatch
    plan: Plan
    outputs: list[int]
    """The memories to read back."""
    alone: bool
    """It shares its submit with no other job, as when it is a suspect in a crash."""
    timed: bool = False
    followers: "tuple[Job | MemoryBarrier, ...]" = ()
    """Commands that follow the dispatch on the same memories, with no barrier of ours between them."""

    @property
    def members(self) -> "list[Job]":
        return [each for each in (self, *self.followers) if isinstance(each, Job)]


def joined(first: Job, followers: Sequence[Job | MemoryBarrier]) -> Job:
    """One job that has the needs and the outputs of them all."""
    job = first._replace(alone=True, followers=tuple(followers))
    needs = first.plan.needs
    for member in job.members:
        if member.plan.needs.robustness != needs.robustness:
            raise UnsupportedError("they need different kinds of robustness, which one logical device cannot give")
        needs |= member.plan.needs
    outputs = sorted({index for member in job.members for index in member.outputs})
    return job._replace(plan=replace(first.plan, needs=needs), outputs=outputs)


def outputs_of(dispatch: Dispatch) -> list[int]:
    return sorted({*dispatch.written, *dispatch.recording})


def uses_addresses(dispatch: Dispatch) -> bool:
    reflection = dispatch.kernel and dispatch.kernel.reflection
    return bool(reflection and (reflection.reads_addresses or reflection.writes_addresses))


def converts_matrices(dispatch: Dispatch) -> bool:
    """Whether matrices must go into the driver's optimal layouts. A lowered kernel reads the trace's own form."""
    has_optimal = any(memory.optimal for memory in dispatch.memories)
    return has_optimal and bool(dispatch.kernel and dispatch.kernel.reflection.has_vectors)


def resident_inputs(dispatch: Dispatch, outputs: list[int]) -> dict[int, Data]:
    """The memories that may stay on the device. Where pointers are in play, their content depends on their place."""
    if not all(dispatch.groups) or uses_addresses(dispatch):
        return {}
    large = ((index, each) for index, each in enumerate(dispatch.memories) if each.size >= RESIDENT_FROM)
    return {index: each.before for index, each in large if index not in outputs and not each.optimal}


class Packer:
    """Pickles jobs for one child. Each shader and kernel travels once, with its reflection, and then by number."""

    def __init__(self) -> None:
        self.numbers: dict[Shader | Kernel, int] = {}

    def pack(self, jobs: list[Job]) -> memoryview:
        stream = io.BytesIO()
        pickler = pickle.Pickler(stream, pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = {Shader: self._once, Kernel: self._once, **_BY_CONSTRUCTOR}
        pickler.dump(jobs)
        return stream.getbuffer()

    def _once(self, value: Shader | Kernel) -> tuple[Any, ...]:
        if value in self.numbers:
            return _known, (self.numbers[value],)
        self.numbers[value] = len(self.numbers)
        return _learn, (self.numbers[value], type(value), vars(value))


def _by_constructor(type: Any) -> Callable[[Any], tuple[Any, ...]]:
    """Pickles a dataclass as a call of its constructor, which is several times as fast for frozen ones with slots."""
    values = attrgetter(*(field.name for field in fields(type)))
    return lambda instance: (type, values(instance))


_BY_CONSTRUCTOR: dict[type, Any] = {type: _by_constructor(type) for type in (Dispatch, Memory, Buffer)}
_learned: dict[int, object] = {}


def _learn(number: int, type: type, state: dict[str, object]) -> object:
    value: object = object.__new__(type)
    _learned[number] = value
    vars(value).update(state)
    return value


def _known(number: int) -> object:
    return _learned[number]


def forget_kernels() -> None:
    _learned.clear()
