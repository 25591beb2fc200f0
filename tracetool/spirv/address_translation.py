"""Rewrites a shader to look up each device address in a table just before it accesses memory through it.

All other pointers stay as they were recorded, so it does not matter how the shader computes, compares or stores them.
"""

from tracetool.errors import UnsupportedError
from tracetool.spirv import types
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
    translator = _Translator(module, row_bits)
    return with_interface(translator.run(), entry, [translator.table, translator.first_row])


class _Translator(Builder):
    def __init__(self, source: Module, row_bits: int) -> None:
        super().__init__(source)
        self._row_bits = row_bits
        self._physical = {each.id for each in source.declared(*types.POINTERS) if storage_of(each) == types.PHYSICAL}
        self.capability("Int64")
        self._u64 = self.declare("OpTypeInt", 64, 0)
        set, binding = free_binding(source)
        words = self.block_type(self.array_type(self._u64, stride=8))
        self.table = self.variable("StorageBuffer", words, slot=(set, binding))
        self.declare("OpName", self.table, *encode_string(TABLE_NAME))
        self.decorate(self.table, "NonWritable")
        # Lavapipe 26.2 loads through a uniform address even where no lane is active, and a storage buffer reads as
        # zeros there. So the sink's address comes from a uniform buffer.
        self.first_row = self.variable("Uniform", self.block_type(self._u64, 8 * ACTUAL), slot=(set, binding + 1))

    def run(self) -> Module:
        source = self.source
        for each in source.instructions[len(source.preamble) :]:
            operands = list(each.operands)
            for place in self._accessed(each):
                definition = source.definitions.get(operands[place])
                if definition and definition.type in self._physical:
                    operands[place] = self._translated(definition)
            self.code.append(each._replace(operands=tuple(operands)))
        return self.build(self.code)

    def _accessed(self, instruction: Instruction) -> list[int]:
        """The places of the operands through which it may access memory."""
        source, op = self.source, instruction.op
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
        """The pointer at its actual address. Its access chains are repeated, since they carry matrices' layouts."""
        recorded = self.emit("OpConvertPtrToU", self._u64, pointer.id)
        actual = self.call("lookup", self._u64, [(recorded, self._u64)], self._lookup)
        chains = []
        while pointer.op in CHAINS or pointer.op == "OpCopyObject":
            place = CHAINS[pointer.op][0] if pointer.op in CHAINS else 0
            chains.append((pointer, place))
            pointer = self.source.definition(pointer.operands[place])
        if chains:
            distance = self.emit("OpISub", self._u64, actual, recorded)
            actual = self.emit("OpIAdd", self._u64, self.emit("OpConvertPtrToU", self._u64, pointer.id), distance)
        moved = self.emit("OpConvertUToPtr", pointer.type, actual)
        for chain, place in reversed(chains):
            op = chain.op.replace("InBounds", "")
            moved = self.emit(op, chain.type, *chain.operands[:place], moved, *chain.operands[place + 1 :])
        return moved

    def _lookup(self, address: int) -> int:
        """The function from a recorded address to the actual one: a binary search without branches."""
        u64, u32, boolean = self._u64, self.u32, self.boolean

        def cell(row: int, column: int) -> int:
            index = self.emit("OpIAdd", u32, row, self.constant(column))
            type = self.pointer_type("StorageBuffer", u64)
            return self.emit("OpLoad", u64, self.emit("OpAccessChain", type, self.table, self.constant(0), index))

        row = self.constant(0)
        for bit in reversed(range(self._row_bits)):
            later = self.emit("OpIAdd", u32, row, self.constant(COLUMNS << bit))
            is_reached = self.emit("OpULessThanEqual", boolean, cell(later, RECORDED), address)
            row = self.emit("OpSelect", u32, is_reached, later, row)
        offset = self.emit("OpISub", u64, address, cell(row, RECORDED))
        is_inside = self.emit("OpULessThan", boolean, offset, cell(row, SIZE))
        inside = self.emit("OpIAdd", u64, cell(row, ACTUAL), offset)
        sink = self.emit("OpAccessChain", self.pointer_type("Uniform", u64), self.first_row, self.constant(0))
        return self.emit("OpSelect", u64, is_inside, inside, self.emit("OpLoad", u64, sink))
