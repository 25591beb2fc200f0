"""Finds the workgroup and the instruction that touch a byte, on the reference executor."""

from collections.abc import Iterable
from dataclasses import replace

from tracetool.elements import ELEMENT_TYPES
from tracetool.lazy_dataclass import dataclass
from tracetool.reference import Access, Batch, Observer, Settings, Site, StopRun, Triple, evaluate
from tracetool.spirv.binary import Instruction
from tracetool.spirv.builder import Builder
from tracetool.spirv.dependences import Dependences
from tracetool.spirv.slicing import backward_slice
from tracetool.spirv.usage import STORES
from tracetool.trace.model import Dispatch, Shader
from tracetool.verdict.results import BufferResult
from tracetool.workflows.explain.tape import dependences_of, places_of


@dataclass(frozen=True)
class Toucher:
    group: Triple
    site: Site


class _Watch(Observer):
    def __init__(self, memory: int, byte: int, ignored: str) -> None:
        self._memory, self._byte, self._ignored = memory, byte, ignored
        self.found: Toucher | None = None

    def begin(self, batch: Batch) -> None:
        if self.found:
            raise StopRun
        self._batch = batch

    def access(self, access: Access) -> None:
        if access.kind != self._ignored and access.region.memory == self._memory:
            ahead = self._byte - access.region.start - access.offsets
            if (hits := (ahead >= 0) & (ahead < access.size) & access.active & access.inside).any():
                self.found = Toucher(self._batch.first(hits).group, access.site)
                if self._ignored == "write":
                    raise StopRun


def _watched(dispatch: Dispatch, watch: _Watch, settings: Settings) -> Toucher | None:
    evaluate(dispatch, replace(settings, bounds=False, observers=(watch,)))
    return watch.found


def first_reader(dispatch: Dispatch, memory: int, byte: int, settings: Settings) -> Toucher | None:
    return _watched(dispatch, _Watch(memory, byte, "write"), settings)


def first_wrong_writer(dispatch: Dispatch, buffers: Iterable[BufferResult], settings: Settings) -> Toucher | None:
    """The last store to the first wrong element, among the first workgroups that store to it."""
    place = first_wrong_byte(buffers)
    return place and _watched(dispatch, _Watch(*place, "read"), settings)


def first_wrong_byte(buffers: Iterable[BufferResult]) -> tuple[int, int] | None:
    """The memory, and the offset in it."""
    found = ((each, each.first) for each in buffers if each.first)
    return next(((each.memory, each.offset + at.index * ELEMENT_TYPES[each.type].size) for each, at in found), None)


def writing_group(dispatch: Dispatch, memory: int, byte: int, settings: Settings) -> Triple | None:
    """Only the code that decides where the shader stores is run. A lone workgroup is given without a run."""
    if memory not in dispatch.written or 0 in dispatch.groups or not dispatch.kernel:
        return None
    if dispatch.groups == (1, 1, 1):
        return dispatch.base_group
    found = _watched(_addresses_only(dispatch, memory), _Watch(memory, byte, "read"), settings)
    return found.group if found else None


def _addresses_only(dispatch: Dispatch, memory: int) -> Dispatch:
    assert dispatch.kernel
    whole = dependences_of(dispatch)
    module, places = whole.module, set(places_of(dispatch, memory))
    stores = whole.writers(places)
    builder, code = Builder(module), list(module.instructions)
    for position in stores:
        if (store := code[position]).op in STORES and store.op != "OpAtomicStore":
            zeros = builder.declare("OpConstantNull", type=module.definition(store.object).type)
            code[position] = _with_operand(store, store.object, zeros)
    blank = builder.build(code[len(module.preamble) :])
    shift = len(blank.preamble) - len(module.preamble)
    dependences = Dependences(blank, dispatch.kernel.entry, whole.aliases)
    sliced = backward_slice(dependences, [each + shift for each in stores])
    # What the shader loads from this memory may be what it stored there, which is no longer the same.
    kept = Dependences(sliced, dispatch.kernel.entry, whole.aliases)
    if any(kept.reads(each) & places for each in kept.block_of):
        return dispatch
    return replace(dispatch, kernel=replace(dispatch.kernel, shader=Shader(sliced.to_bytes())))


def _with_operand(instruction: Instruction, old: int, new: int) -> Instruction:
    place = instruction.operands.index(old, 1)
    return instruction._replace(operands=(*instruction.operands[:place], new, *instruction.operands[place + 1 :]))
