"""A cooperative vector becomes an array, and its instructions ordinary arithmetic on each component."""

from tracetool.devices.lowering.rewriter import Rewriter, cannot_lower, capability_of, decoration_of
from tracetool.devices.lowering.target import Target
from tracetool.devices.lowering.tiles import as_index
from tracetool.devices.lowering.vector_memory import Buffers, SharedArray, storage_class
from tracetool.devices.lowering.vector_products import Products
from tracetool.spirv import grammar, types
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module
from tracetool.spirv.usage import VECTOR_PRODUCTS
from tracetool.spirv.vectors import VECTOR_TYPES, components

MAX_COMPONENTS = 1 << 14

_DECLARED = ("CooperativeVector", "SPV_NV_cooperative_vector")
_REPLICATION = ("ReplicatedCompositesEXT", "SPV_EXT_replicated_composites")
_MOVES = {"OpLoad", "OpCopyObject", "OpPhi", "OpUndef", "OpFunctionCall", "OpCompositeExtract", "OpCompositeInsert"}
"""These do to an array what they do to a vector."""
_CONSTANTS = ("OpConstantComposite", "OpSpecConstantComposite", "OpConstantNull")
_OF_EACH_COMPONENT = ("NoContraction", "FPFastMathMode", "SaturatedToLargestFloat8NormalConversionEXT")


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
        self.dropped = _DECLARED + _REPLICATION * all(type in self.vectors for type in replicated)

    def declaration(self, instruction: Instruction) -> None:
        op, type, id, operands = instruction
        operation = self.source.inner_operation(instruction) if op == "OpSpecConstantOp" else instruction
        if vector := self.vectors.get(id):
            if not isinstance(vector.item, types.Scalar) or not 0 < vector.length <= MAX_COMPONENTS:
                raise cannot_lower(instruction, f"is no vector of 1 to {MAX_COMPONENTS:,} numbers")
            self.number_type(vector.item.element)
            self.add(Instruction("OpTypeArray", 0, id, (vector.item.id, self.constant(vector.length))))
        elif type in self.vectors and op.endswith("ReplicateEXT"):
            self.add(self._replicated(instruction))
        elif type in self.vectors and operation.op not in (*_MOVES, *_CONSTANTS):
            raise cannot_lower(operation, "on a constant vector has no lowering")
        elif decoration_of(instruction) in (*_OF_EACH_COMPONENT, "FPRoundingMode") and self._is_vector(operands[0]):
            pass
        elif not self._forbids_aliases(instruction) and not capability_of(instruction).startswith(self.dropped):
            super().declaration(instruction)

    def instruction(self, instruction: Instruction) -> None:
        op, type, id, operands = instruction
        if op in VECTOR_PRODUCTS:
            self.define(instruction, self.products.multiply(instruction))
        elif op == "OpCooperativeVectorOuterProductAccumulateNV":
            self.products.add_outer_product(instruction)
        elif op == "OpCooperativeVectorReduceSumAccumulateNV":
            self.products.add_vector(instruction)
        elif op == "OpCooperativeVectorStoreNV":
            self._store(instruction)
        elif op == "OpVectorExtractDynamic" and self._is_vector(operands[0]):
            chosen, *others = self._split(operands[0])
            for place, other in enumerate(others, 1):
                chosen = self.emit("OpSelect", type, self._is_at(operands[1], place), other, chosen)
            self.define(instruction, chosen)
        elif type not in self.vectors or op in _MOVES:
            self.code.append(instruction)
        elif op.endswith("ReplicateEXT"):
            self.code.append(self._replicated(instruction))
        else:
            self.code.append(Instruction("OpCompositeConstruct", type, id, tuple(self._components_of(instruction))))

    def _components_of(self, instruction: Instruction) -> list[int]:
        op, type, _, operands = instruction
        vector = self.vectors[type]
        if op == "OpCooperativeVectorLoadNV":
            return self._load(instruction)
        if op == "OpCompositeConstruct":
            return [part for each in operands for part in self._split(each)]
        if op == "OpVectorInsertDynamic":
            old = enumerate(self._split(operands[0]))
            choices = [(self._is_at(operands[2], place), operands[1], each) for place, each in old]
            return [self.emit("OpSelect", vector.item.id, *each) for each in choices]
        is_component_wise = grammar.opcode(op).category in ("Arithmetic", "Conversion", "Bit")
        if not is_component_wise and op not in ("OpExtInst", "OpSelect"):
            raise cannot_lower(instruction, "on a vector has no lowering")
        return self._each_component(instruction, vector)

    def _each_component(self, instruction: Instruction, vector: types.Sequential) -> list[int]:
        op = "OpFMul" if instruction.op == "OpVectorTimesScalar" else instruction.op
        named = 2 * (op == "OpExtInst")
        name, arguments = instruction.operands[:named], instruction.operands[named:]
        columns = [self._split(each) if self._is_vector(each) else [each] * vector.length for each in arguments]
        results = [self.emit(op, vector.item.id, *name, *row) for row in zip(*columns, strict=True)]
        for decoration, parameters in self.source.decorations(instruction.id).items():
            if decoration == "FPRoundingMode" and grammar.name_of(decoration, parameters[0]) != "RTE":
                raise cannot_lower(instruction, "has a rounding mode of its own")
            for result in results if decoration in _OF_EACH_COMPONENT else ():
                self.decorate(result, decoration, *parameters)
        return results

    def _load(self, instruction: Instruction) -> list[int]:
        pointer, offset, *access = instruction.operands
        element, count = components(self.values, instruction.id)
        if storage_class(self, pointer) == "Workgroup":
            return SharedArray(self, instruction, access).load(element, count)
        place = self.buffers.locate(instruction, pointer, offset)
        first = self.buffers.first_index(place, element)
        return [self.buffers.load(place, self.with_constant("OpIAdd", first, n), element, access) for n in range(count)]

    def _store(self, instruction: Instruction) -> None:
        pointer, offset, vector, *access = instruction.operands
        element, values = components(self.values, vector)[0], self._split(vector)
        if storage_class(self, pointer) == "Workgroup":
            SharedArray(self, instruction, access).store(element, values)
            return
        place = self.buffers.locate(instruction, pointer, offset)
        first = self.buffers.first_index(place, element)
        for index, value in enumerate(values):
            self.buffers.store(place, self.with_constant("OpIAdd", first, index), element, value, access)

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
            return grammar.name_of("Decoration", declaration.operands[2]) == "Restrict"
        is_restricted = decoration_of(declaration) == "Restrict"
        return is_restricted and storage_class(self, declaration.operands[0]) == "StorageBuffer"
