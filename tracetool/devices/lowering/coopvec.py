"""A cooperative vector becomes an array, and its instructions ordinary arithmetic on each component."""

from tracetool.devices.lowering.matrix_memory import as_index
from tracetool.devices.lowering.rewriter import (
    ARITHMETIC_DECORATIONS,
    MOVES,
    Rewriter,
    cannot_lower,
    capability_of,
    decoration_of,
)
from tracetool.devices.lowering.target import Target
from tracetool.devices.lowering.vector_memory import Buffers, SharedArray, storage_class
from tracetool.devices.lowering.vector_products import Products
from tracetool.spirv import grammar, types
from tracetool.spirv.binary import Instruction
from tracetool.spirv.coopvec import VECTOR_TYPES, components
from tracetool.spirv.module import Module
from tracetool.spirv.usage import VECTOR_PRODUCTS

MAX_COMPONENTS = 1 << 14

_DECLARED = ("CooperativeVector", "SPV_NV_cooperative_vector")
_REPLICATION = ("ReplicatedCompositesEXT", "SPV_EXT_replicated_composites")
_CONSTANTS = ("OpConstantComposite", "OpSpecConstantComposite", "OpConstantNull")


def lower_vectors(module: Module, target: Target) -> Module:
    if not any(capability_of(each).startswith(_DECLARED) for each in module.preamble):
        return module
    return _Vectors(module, target).run()


class _Vectors(Rewriter):
    def __init__(self, source: Module, target: Target) -> None:
        super().__init__(source, target)
        declared = (self.values.type(each.id) for each in source.declared(*VECTOR_TYPES))
        self.vectors = {each.id: each for each in declared if isinstance(each, types.Sequential)}
        self.buffers = Buffers(self)
        self.products = Products(self, self.buffers)
        replicated = (each.type for each in source.instructions if each.op.endswith("ReplicateEXT"))
        self.dropped = _DECLARED + _REPLICATION if all(type in self.vectors for type in replicated) else _DECLARED

    def declaration(self, instruction: Instruction) -> None:
        op, type, id, _ = instruction
        operation = self.source.inner_operation(instruction) if op == "OpSpecConstantOp" else instruction
        if vector := self.vectors.get(id):
            if not isinstance(vector.item, types.Scalar) or not 0 < vector.length <= MAX_COMPONENTS:
                raise cannot_lower(instruction, f"is no vector of 1 to {MAX_COMPONENTS:,} numbers")
            self.number_type(vector.item.element)
            self.add(Instruction("OpTypeArray", 0, id, (vector.item.id, self.constant(vector.length))))
        elif type in self.vectors and op.endswith("ReplicateEXT"):
            self.add(self._replicated(instruction))
        elif type in self.vectors and operation.op not in (*MOVES, *_CONSTANTS):
            raise cannot_lower(operation, "on a constant vector has no lowering")
        elif decoration_of(instruction) in ARITHMETIC_DECORATIONS and self._is_vector(instruction.target):
            pass
        elif not self._forbids_aliases(instruction) and not capability_of(instruction).startswith(self.dropped):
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
        elif op == "OpVectorExtractDynamic" and self._is_vector(instruction.vector):
            chosen, *others = self._split(instruction.vector)
            for place, other in enumerate(others, 1):
                chosen = self.emit("OpSelect", type, self._is_at(instruction.index_, place), other, chosen)
            self.define(instruction, chosen)
        elif type not in self.vectors or op in MOVES:
            self.code.append(instruction)
        elif op.endswith("ReplicateEXT"):
            self.code.append(self._replicated(instruction))
        else:
            self.code.append(Instruction("OpCompositeConstruct", type, id, tuple(self._components_of(instruction))))

    def _components_of(self, instruction: Instruction) -> list[int]:
        op, type, _, _ = instruction
        vector = self.vectors[type]
        if op == "OpCooperativeVectorLoadNV":
            return self._load(instruction)
        if op == "OpCompositeConstruct":
            return [part for each in instruction.constituents for part in self._split(each)]
        if op == "OpVectorInsertDynamic":
            old = enumerate(self._split(instruction.vector))
            choices = [(self._is_at(instruction.index_, place), instruction.component, each) for place, each in old]
            return [self.emit("OpSelect", vector.item.id, *each) for each in choices]
        is_component_wise = grammar.opcode(op).category in ("Arithmetic", "Conversion", "Bit")
        if not is_component_wise and op not in ("OpExtInst", "OpSelect"):
            raise cannot_lower(instruction, "on a vector has no lowering")
        return self._each_component(instruction, vector)

    def _each_component(self, instruction: Instruction, vector: types.Sequential) -> list[int]:
        op = "OpFMul" if instruction.op == "OpVectorTimesScalar" else instruction.op
        name = (instruction.set, instruction.instruction) if op == "OpExtInst" else ()
        arguments = instruction.operands[len(name) :]
        columns = [self._split(each) if self._is_vector(each) else [each] * vector.length for each in arguments]
        results = [self.emit(op, vector.item.id, *name, *row) for row in zip(*columns, strict=True)]
        for decoration, parameters in self.source.decorations(instruction.id).items():
            if decoration == "FPRoundingMode":
                if grammar.name_of(decoration, parameters[0]) != "RTE":
                    raise cannot_lower(instruction, "has a rounding mode of its own")
            elif decoration in ARITHMETIC_DECORATIONS:
                for result in results:
                    self.decorate(result, decoration, *parameters)
        return results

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

    def _replicated(self, instruction: Instruction) -> Instruction:
        operands = instruction.operands * self.vectors[instruction.type].length
        return instruction._replace(op=instruction.op.removesuffix("ReplicateEXT"), operands=operands)

    def _is_at(self, index: int, place: int) -> int:
        return self.compare("OpIEqual", as_index(self, index), place)

    def _is_vector(self, value: int) -> bool:
        return self.source.definition(value).type in self.vectors

    def _split(self, value: int) -> list[int]:
        """A scalar is its own component."""
        type = self.values.type_of(value)
        return self.split(value, type.item.id, type.length) if isinstance(type, types.Sequential) else [value]

    def _forbids_aliases(self, declaration: Instruction) -> bool:
        """Buffers are reached through aliases."""
        if declaration.op == "OpMemberDecorate":
            return grammar.name_of("Decoration", declaration.decoration) == "Restrict"
        is_restricted = decoration_of(declaration) == "Restrict"
        return is_restricted and storage_class(self, declaration.target) == "StorageBuffer"
