"""Rewrites a shader to look up each device address in a table just before it accesses memory through it.

All other pointers stay as they were recorded, so it does not matter how the shader computes, compares or stores them.
"""

from collections.abc import Iterator

from tracetool.errors import UnsupportedError
from tracetool.spirv import grammar, types
from tracetool.spirv.binary import Instruction, encode_string
from tracetool.spirv.builder import Builder, free_binding, with_interface
from tracetool.spirv.module import EXTENDED, Module
from tracetool.spirv.usage import CHAINS, COPIES, LOADS, STORES, VECTOR_PRODUCTS, VECTOR_SUMS, storage_of

TABLE_NAME = "tracetool address table"
"""Of the variable, which is a storage buffer of 64-bit words."""
RECORDED, SIZE, ACTUAL = range(COLUMNS := 3)
"""Rows are in the order of their recorded addresses. Row 0's actual address takes what lies in no other row."""


def with_address_table(module: Module, entry: str, row_bits: int) -> Module:
    """The table has `2 ** row_bits` rows, and is at `free_binding(module)`. The next binding is its first 32 bytes."""
    translator = _Translator(module)
    rewritten = translator.build([*translator.functions(), *translator.lookup(row_bits)])
    return with_interface(rewritten, entry, [translator.table, translator.first_row])


class _Translator(Builder):
    def __init__(self, source: Module) -> None:
        super().__init__(source)
        self._source = source
        self._physical = {each.id for each in source.declared(*types.POINTERS) if storage_of(each) == types.PHYSICAL}
        self._code: list[Instruction] = []
        self._lookup = self.new_id()
        self.capability("Int64")
        if source.header.version < (1, 3):
            self.extension("SPV_KHR_storage_buffer_storage_class")
        self._u64 = self.declare("OpTypeInt", 64, 0)
        words = self.add(Instruction("OpTypeRuntimeArray", 0, self.new_id(), (self._u64,)))
        self.decorate(words, "ArrayStride", 8)
        set, binding = free_binding(source)
        self.table = self._buffer("StorageBuffer", words, 0, set, binding)
        self.declare("OpName", self.table, *encode_string(TABLE_NAME))
        self.decorate(self.table, "NonWritable")
        # Lavapipe 26.2 loads through a uniform address even where no lane is active, and a storage buffer reads as
        # zeros there. So the sink's address comes from a uniform buffer.
        self.first_row = self._buffer("Uniform", self._u64, 8 * ACTUAL, set, binding + 1)

    def _buffer(self, storage: str, member: int, offset: int, set: int, binding: int) -> int:
        block = self.add(Instruction("OpTypeStruct", 0, self.new_id(), (member,)))
        self.decorate(block, "Block")
        self.declare("OpMemberDecorate", block, 0, grammar.value_of("Decoration", "Offset"), offset)
        operands = (grammar.value_of("StorageClass", storage),)
        variable = self.add(Instruction("OpVariable", self.pointer_type(storage, block), self.new_id(), operands))
        self.decorate(variable, "DescriptorSet", set)
        self.decorate(variable, "Binding", binding)
        return variable

    def functions(self) -> Iterator[Instruction]:
        source = self._source
        for each in source.instructions[len(source.preamble) :]:
            operands = list(each.operands)
            for place in self._accessed(each):
                definition = source.definitions.get(operands[place])
                if definition and definition.type in self._physical:
                    operands[place] = self._translated(definition)
            yield from self._code
            self._code = []
            yield each._replace(operands=tuple(operands))

    def _accessed(self, instruction: Instruction) -> list[int]:
        """The places of the operands through which it may access memory."""
        source, op = self._source, instruction.op
        if op == "OpCooperativeMatrixLoadTensorNV" and not source.functions.keys().isdisjoint(
            source.used_ids(instruction)
        ):
            raise UnsupportedError("the device addresses that a decode function is given cannot be translated")
        if op in LOADS or op in STORES or op.startswith("OpAtomic"):
            return [0]
        if op in COPIES:
            return [0, 1]
        if op in (*VECTOR_PRODUCTS, *VECTOR_SUMS) or (op in EXTENDED and not source.is_non_semantic(instruction)):
            return [place for place, kind in enumerate(source.operand_kinds(instruction)) if kind.startswith("Id")]
        return []

    def _translated(self, pointer: Instruction) -> int:
        """Its access chains are repeated from a moved base, since they carry the layout of a struct's matrices."""
        recorded = self._emit("OpConvertPtrToU", self._u64, pointer.id)
        actual = self._emit("OpFunctionCall", self._u64, self._lookup, recorded)
        chains = []
        while pointer.op in CHAINS or pointer.op == "OpCopyObject":
            place = CHAINS[pointer.op][0] if pointer.op in CHAINS else 0
            chains.append((pointer, place))
            pointer = self._source.definition(pointer.operands[place])
        if chains:
            distance = self._emit("OpISub", self._u64, actual, recorded)
            actual = self._emit("OpIAdd", self._u64, self._emit("OpConvertPtrToU", self._u64, pointer.id), distance)
        moved = self._emit("OpConvertUToPtr", pointer.type, actual)
        for chain, place in reversed(chains):
            op = chain.op.replace("InBounds", "")
            moved = self._emit(op, chain.type, *chain.operands[:place], moved, *chain.operands[place + 1 :])
        return moved

    def lookup(self, row_bits: int) -> list[Instruction]:
        """The function from a recorded address to the actual one: a binary search without branches."""
        u64, u32, boolean = self._u64, self.declare("OpTypeInt", 32, 0), self.declare("OpTypeBool")

        def cell(row: int, column: int) -> int:
            index = self._emit("OpIAdd", u32, row, self.constant(column))
            type = self.pointer_type("StorageBuffer", u64)
            return self._emit("OpLoad", u64, self._emit("OpAccessChain", type, self.table, self.constant(0), index))

        self._code = [Instruction("OpFunction", u64, self._lookup, (0, self.declare("OpTypeFunction", u64, u64)))]
        address = self._emit("OpFunctionParameter", u64)
        self._emit("OpLabel", 0)
        row = self.constant(0)
        for bit in reversed(range(row_bits)):
            later = self._emit("OpIAdd", u32, row, self.constant(COLUMNS << bit))
            is_reached = self._emit("OpULessThanEqual", boolean, cell(later, RECORDED), address)
            row = self._emit("OpSelect", u32, is_reached, later, row)
        offset = self._emit("OpISub", u64, address, cell(row, RECORDED))
        is_inside = self._emit("OpULessThan", boolean, offset, cell(row, SIZE))
        inside = self._emit("OpIAdd", u64, cell(row, ACTUAL), offset)
        sink = self._emit("OpAccessChain", self.pointer_type("Uniform", u64), self.first_row, self.constant(0))
        result = self._emit("OpSelect", u64, is_inside, inside, self._emit("OpLoad", u64, sink))
        return [*self._code, Instruction("OpReturnValue", 0, 0, (result,)), Instruction("OpFunctionEnd")]

    def _emit(self, op: str, type: int, *operands: int) -> int:
        self._code.append(Instruction(op, type, self.new_id(), operands))
        return self._code[-1].id
