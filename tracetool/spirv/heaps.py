"""Rewrites a shader that indexes descriptor heaps (SPV_EXT_descriptor_heap) into one with arrays of descriptors."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from tracetool.errors import UnsupportedError
from tracetool.spirv import grammar, types
from tracetool.spirv.binary import Instruction
from tracetool.spirv.builder import Builder, free_binding, with_interface
from tracetool.spirv.image_types import handle_kind
from tracetool.spirv.module import VARIABLES, Module
from tracetool.spirv.specialize import Specialized
from tracetool.spirv.usage import CHAINS, storage_of

_HEAPS = {grammar.value_of("BuiltIn", name) for name in ("SamplerHeapEXT", "ResourceHeapEXT")}
_DESCRIPTORS = ("OpTypeSampler", "OpTypeImage", "OpTypeBufferEXT")
_INDEXING = {
    "storage": "StorageBuffer",
    "uniform": "UniformBuffer",
    "storage image": "StorageImage",
    "storage texel buffer": "StorageTexelBuffer",
    "uniform texel buffer": "UniformTexelBuffer",
}
_QUALIFIERS = ("NonWritable", "NonReadable", "Coherent", "Volatile", "Restrict", "Aliased")
"""These move from a pointer into a heap to the variable that takes its place."""
_DERIVED = {*CHAINS, "OpCopyObject", "OpSampledImage", "OpImage", "OpImageTexelPointer"}


class HeapBinding(NamedTuple):
    """A binding whose element N is the descriptor at byte `offset + N * stride` of its heap."""

    set: int
    binding: int
    offset: int
    stride: int


class _Place(NamedTuple):
    offset: int = 0
    steps: tuple[tuple[int, int], ...] = ()
    """The id of each index that is no constant, with its stride."""


def without_heaps(
    module: Module, entry: str, specialization: Mapping[int, int], sizes: tuple[int, int, int]
) -> tuple[Module, list[HeapBinding]]:
    """`sizes` are those of the device's descriptors of samplers, images and buffers."""

    def sized(each: Instruction) -> Instruction:
        if each.op != "OpConstantSizeOfEXT":
            return each
        if (type := module.definition(each.operands[0]).op) not in _DESCRIPTORS:
            raise UnsupportedError(f"it asks for the size of an {type} in a descriptor heap")
        is_wide = module.definition(each.type).width == 64
        return Instruction("OpConstant", each.type, each.id, (sizes[_DESCRIPTORS.index(type)], 0)[: 1 + is_wide])

    rewriter = _HeapRewriter(Module(module.header, tuple(map(sized, module.instructions))), specialization)
    return with_interface(rewriter.run(), entry, list(rewriter.variables.values())), rewriter.bindings


class _HeapRewriter(Builder):
    def __init__(self, source: Module, specialization: Mapping[int, int]) -> None:
        self.source, self._values = source, Specialized(source, specialization)
        heaps = [each.id for each in source.declared(*VARIABLES) if source.decoration("BuiltIn", each.id) in _HEAPS]
        self._places = dict.fromkeys(heaps, _Place())
        self._member_offsets = {x.operands[:2]: x.operands[3] for x in source.declared("OpMemberDecorateIdEXT")}
        self._dropped = set(heaps)
        """The heaps, and the types that describe what they hold."""
        for each in source.preamble:
            is_laid_out = "ArrayStrideIdEXT" in source.decorations(each.id) or (each.id, 0) in self._member_offsets
            is_handle_pointer = each.op == "OpTypeUntypedPointerKHR" and storage_of(each) in (
                "UniformConstant",
                "Image",
            )
            holds_dropped = each.op.startswith("OpType") and not self._dropped.isdisjoint(source.used_ids(each))
            if each.op == "OpTypeBufferEXT" or is_laid_out or is_handle_pointer or holds_dropped:
                self._dropped.add(each.id)
        super().__init__(source, self._is_kept)
        self._set, self._first_binding = free_binding(source)
        self.variables: dict[Hashable, int] = {}
        self.bindings: list[HeapBinding] = []
        self._varying: set[int] = set()

    def _is_kept(self, each: Instruction) -> bool:
        source = self.source
        if each.op in ("OpCapability", "OpExtension"):
            name = each.name if each.op == "OpExtension" else grammar.name_of("Capability", each.capability)
            if name in ("UntypedPointersKHR", "SPV_KHR_untyped_pointers"):
                return any(type.id not in self._dropped for type in source.declared("OpTypeUntypedPointerKHR"))
            return name not in ("DescriptorHeapEXT", "SPV_EXT_descriptor_heap")
        if each.op.startswith(("OpDecorate", "OpMemberDecorate", "OpName", "OpMemberName")):
            target = source.definitions.get(each.operands[0])
            is_qualifier = each.op == "OpDecorate" and grammar.name_of("Decoration", each.decoration) in _QUALIFIERS
            if is_qualifier and target and target.op == "OpBufferPointerEXT":
                return False
            return not target or self._dropped.isdisjoint((target.id, target.type))
        if each.id in self._dropped:
            return False
        if each.op != "OpEntryPoint" and not self._dropped.isdisjoint(source.used_ids(each)):
            raise _unusual(each)
        return True

    def run(self) -> Module:
        source = self.source
        for each in source.instructions[len(source.preamble) :]:
            used = source.used_ids(each)
            if self._places.keys().isdisjoint(used):
                if not self._dropped.isdisjoint((each.type, *used)):
                    raise _unusual(each)
                if each.op in _DERIVED and not self._varying.isdisjoint(used):
                    self._vary(each.id)
                self.code.append(each)
            elif CHAINS.get(each.op) == (1, False):
                self._places[each.id] = self._follow(each)
            elif each.op == "OpCopyObject":
                self._places[each.id] = self._places[each.operand]
            else:
                self._use(each)
        return self.build(self.code)

    def _follow(self, chain: Instruction) -> _Place:
        source = self.source
        type, (offset, steps) = source.definition(chain.base_type), self._places[chain.base]
        for index in chain.indexes:
            if type.op == "OpTypeStruct":
                member = self._values.integer(index)
                given = self._member_offsets.get((type.id, member))
                offset += self._values.integer(given) if given else source.decoration("Offset", type.id, member) or 0
                type = source.definition(type.operands[member])
                continue
            if type.op not in ("OpTypeArray", "OpTypeRuntimeArray"):
                raise _unusual(chain)
            given = source.decoration("ArrayStrideIdEXT", type.id)
            stride = self._values.integer(given) if given else source.decoration("ArrayStride", type.id) or 0
            if source.definition(index).op.startswith(("OpConstant", "OpSpecConstant")):
                offset += stride * self._values.integer(index)
            elif stride:
                steps += ((index, stride),)
            type = source.definition(type.element_type)
        return _Place(offset, steps)

    def _use(self, instruction: Instruction) -> None:
        op, type, id, operands = instruction
        result = self.source.definition(type) if type else instruction
        if op == "OpBufferPointerEXT" and result.op == "OpTypePointer":
            self._element(operands[0], storage_of(result), result.type_, id, type)
        elif op == "OpLoad" and result.op in _DESCRIPTORS[:2]:
            pointer = self._element(instruction.pointer, "UniformConstant", type)
            self.code.append(Instruction(op, type, id, (pointer,)))
            if pointer in self._varying:
                self._vary(id)
        elif op == "OpUntypedImageTexelPointerEXT":
            image, place, *rest = operands
            pointer = self._element(place, "UniformConstant", image)
            texel = self.pointer_type("Image", self.source.definition(image).sampled_type)
            self.code.append(Instruction("OpImageTexelPointer", texel, id, (pointer, *rest)))
            if pointer in self._varying:
                self._vary(id)
        else:
            raise _unusual(instruction)

    def _element(self, pointer: int, storage: str, item: int, id: int = 0, type: int = 0) -> int:
        """A pointer to the descriptor that `pointer` leads to, with this id and type if they are given."""
        offset, steps = self._places[pointer]
        stride = math.gcd(*(stride for _, stride in steps))
        indexes = []
        for index, step in steps:
            number = self._values.type_of(index)
            if isinstance(number, types.Scalar) and number.element.bits != 32:
                index = self.emit("OpUConvert", self.u32, index)
            indexes.append(self.emit("OpIMul", self.u32, index, self.constant(step // stride)))
        while len(indexes) > 1:
            indexes.append(self.emit("OpIAdd", self.u32, indexes.pop(), indexes.pop()))
        decorations = {*self.source.decorations(pointer), *self.source.decorations(id)}
        variable = self._variable(storage, item, offset, stride, tuple(x for x in _QUALIFIERS if x in decorations))
        if not indexes and not id:  # The validation layer crashes on an image's chain without indexes.
            return variable
        id = id or self.new_id()
        self.code.append(
            Instruction("OpAccessChain", type or self.pointer_type(storage, item), id, (variable, *indexes))
        )
        if indexes:  # The index into a heap may differ between invocations without saying so.
            self._vary(indexes[0])
            self._vary(id)
        return id

    def _variable(self, storage: str, item: int, offset: int, stride: int, qualifiers: tuple[str, ...]) -> int:
        key = storage, item, offset, stride, qualifiers
        if key not in self.variables:
            held = item
            if stride:
                held = self.array_type(item)
                kind = "storage" if storage == "StorageBuffer" else "uniform"
                if storage == "UniformConstant":
                    kind = handle_kind(self.source, self.source.definition(item))
                self.capability(f"{_INDEXING.get(kind, 'SampledImage')}ArrayNonUniformIndexing")
                self.capability("RuntimeDescriptorArray")
                self.capability("ShaderNonUniform")
                self.extension("SPV_EXT_descriptor_indexing")
            slot = self._set, self._first_binding + len(self.bindings)
            self.bindings.append(HeapBinding(*slot, offset, stride))
            self.variables[key] = self.variable(storage, held, slot=slot)
            for name in qualifiers:
                self.decorate(self.variables[key], name)
        return self.variables[key]

    def _vary(self, id: int) -> None:
        self._varying.add(id)
        self.decorate(id, "NonUniform")


def _unusual(instruction: Instruction) -> UnsupportedError:
    return UnsupportedError(f"its {instruction} uses a descriptor heap in a way that arrays of descriptors cannot")
