"""A cooperative vector becomes an array, and its instructions ordinary arithmetic on each component."""

from tracetool.devices.lowering.arrays import MOVES, ArrayRewriter
from tracetool.devices.lowering.matrix_memory import as_index
from tracetool.devices.lowering.rewriter import cannot_lower, capability_of
from tracetool.devices.lowering.target import Target
from tracetool.devices.lowering.vector_memory import Buffers, SharedArray, forbids_aliases, storage_class
from tracetool.devices.lowering.vector_products import Products
from tracetool.spirv import grammar, types
from tracetool.spirv.binary import Instruction
from tracetool.spirv.coopvec import VECTOR_TYPES, components
from tracetool.spirv.module import Module
from tracetool.spirv.usage import VECTOR_PRODUCTS

MAX_COMPONENTS = 1 << 14

_DECLARED = ("CooperativeVector", "SPV_NV_cooperative_vector")
_REPLICATION = ("ReplicatedCompositesEXT", "SPV_EXT_replicated_composites")


def lower_vectors(module: Module, target: Target) -> Module:
    if not any(capability_of(each).startswith(_DECLARED) for each in module.preamble):
        return module
    return _Vectors(module, target).run()


class _Vectors(ArrayRewriter):
    noun = "vector"
    fills = ("ReplicateEXT",)

    def __init__(self, source: Module, target: Target) -> None:
        super().__init__(source, target)
        self.arrays = {}
        for each in source.declared(*VECTOR_TYPES):
            if isinstance(vector := self.values.type(each.id), types.Sequential):
                if not isinstance(vector.item, types.Scalar) or not 0 < vector.length <= MAX_COMPONENTS:
                    raise cannot_lower(each, f"is no vector of 1 to {MAX_COMPONENTS:,} numbers")
                self.arrays[each.id] = vector.item, vector.length
        self.buffers = Buffers(self)
        self.products = Products(self, self.buffers)
        replicated = (each.type for each in source.instructions if each.op.endswith("ReplicateEXT"))
        self.dropped = _DECLARED + _REPLICATION if all(type in self.arrays for type in replicated) else _DECLARED

    def declaration(self, instruction: Instruction) -> None:
        if not forbids_aliases(self, instruction) and not capability_of(instruction).startswith(self.dropped):
            super().declaration(instruction)

    def instruction(self, instruction: Instruction) -> None:
        op, type, id, _ = instruction
        if op in VECTOR_PRODUCTS:
            self.define(instruction, self.products.multiply(instruction))
        elif op == "OpCooperativeVectorOuterProductAccumulateNV":
            self.products.add_outer_product(instruction)
        elif op == "OpCooperativeVectorReduceSumAccumulateNV":
            self.products.add_vector(instruction)
        elif op == "OpCooperativeVectorStoreNV":
            self._store(instruction)
        elif op == "OpVectorExtractDynamic" and self.is_replaced(instruction.vector):
            chosen, *others = self._split(instruction.vector)
            for place, other in enumerate(others, 1):
                chosen = self.emit("OpSelect", type, self._is_at(instruction.index_, place), other, chosen)
            self.define(instruction, chosen)
        elif type not in self.arrays or op in MOVES:
            self.code.append(instruction)
        elif op.endswith(self.fills):
            self.code.append(self.filled(instruction))
        else:
            self.code.append(Instruction("OpCompositeConstruct", type, id, tuple(self._components_of(instruction))))

    def _components_of(self, instruction: Instruction) -> list[int]:
        op, (item, _) = instruction.op, self.arrays[instruction.type]
        if op == "OpCooperativeVectorLoadNV":
            return self._load(instruction)
        if op == "OpCompositeConstruct":
            return [part for each in instruction.constituents for part in self._split(each)]
        if op == "OpVectorInsertDynamic":
            old = enumerate(self._split(instruction.vector))
            choices = [(self._is_at(instruction.index_, place), instruction.component, each) for place, each in old]
            return [self.emit("OpSelect", item.id, *each) for each in choices]
        is_component_wise = grammar.opcode(op).category in ("Arithmetic", "Conversion", "Bit")
        if not is_component_wise and op not in ("OpExtInst", "OpSelect"):
            raise cannot_lower(instruction, "on a vector has no lowering")
        return self.element_wise(instruction)

    def _load(self, instruction: Instruction) -> list[int]:
        element, count = components(self.values, instruction.id)
        if storage_class(self, instruction.pointer) == "Workgroup":
            return SharedArray(self, instruction).load(element, count)
        place = self.buffers.locate(instruction, instruction.pointer, instruction.offset)
        first = self.buffers.first_index(place, element)
        indexes = (self.with_constant("OpIAdd", first, index) for index in range(count))
        return [self.buffers.load(place, index, element, instruction) for index in indexes]

    def _store(self, instruction: Instruction) -> None:
        element, values = components(self.values, instruction.object)[0], self._split(instruction.object)
        if storage_class(self, instruction.pointer) == "Workgroup":
            SharedArray(self, instruction).store(element, values)
            return
        place = self.buffers.locate(instruction, instruction.pointer, instruction.offset)
        first = self.buffers.first_index(place, element)
        for index, value in enumerate(values):
            self.buffers.store(place, self.with_constant("OpIAdd", first, index), element, value, instruction)

    def _is_at(self, index: int, place: int) -> int:
        return self.compare("OpIEqual", as_index(self, index), place)

    def _split(self, value: int) -> list[int]:
        """A scalar is its own component."""
        type = self.values.type_of(value)
        return self.split(value, type.item.id, type.length) if isinstance(type, types.Sequential) else [value]
