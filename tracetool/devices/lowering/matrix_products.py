"""A matrix multiply-add in a lane's own arithmetic."""

from collections.abc import Sequence

from tracetool.devices.lowering.fragment_layout import Grid, Shape
from tracetool.devices.lowering.rewriter import F32, Rewriter, unsigned
from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.errors import SpirvError
from tracetool.spirv import grammar, types
from tracetool.spirv.binary import Instruction
from tracetool.spirv.subgroups import SUBGROUP_SCOPE

_PARTS = ("A", "B", "C", "Result")
_PER_SHUFFLE = 4


def multiply_add(
    code: Rewriter, instruction: Instruction, matrices: Sequence[types.CooperativeMatrix], grid: Grid
) -> int:
    """`matrices` are the types of A, B, C and the result."""
    a, b, c, _ = matrices
    accumulator = Shape(a.rows, b.columns, "accumulator")
    expected = [Shape(a.rows, a.columns, "A"), Shape(a.columns, b.columns, "B"), accumulator, accumulator]
    if list(map(Shape.of, matrices)) != expected:
        raise SpirvError(f"the shader's {instruction} has matrices whose shapes or uses do not fit together")
    mask = instruction.cooperative_matrix_operands or 0
    product = _Product(code, matrices, grid, grammar.flags_of("CooperativeMatrixOperands", mask))
    key = (instruction.op, *(each.id for each in matrices), mask)
    function = code.helper(key, instruction.type, [a.id, b.id, c.id], product.body)
    return code.emit("OpFunctionCall", instruction.type, function, instruction.a, instruction.b, instruction.c)


class _Product:
    """Floats are summed in f32 or f64 and rounded once. Integers are extended as the mask says, and wrap."""

    def __init__(self, code: Rewriter, matrices: Sequence[types.CooperativeMatrix], grid: Grid, flags: list[str]):
        self.code, self.grid = code, grid
        self.matrices = dict(zip(_PARTS, matrices, strict=True))
        self.signed = {part: f"Matrix{part}SignedComponentsKHR" in flags for part in _PARTS}
        self.saturates = "SaturatingAccumulationKHR" in flags
        self.result = matrices[-1].item.element
        widest = max(32, *(each.item.element.bits for each in matrices))
        self.is_float = self.result.kind == "float"
        self.wide = (F32 if widest == 32 else ELEMENT_TYPES["f64"]) if self.is_float else unsigned(widest)
        self.type = code.number_type(self.wide)

    def body(self, a: int, b: int, c: int) -> int:
        code = self.code
        add, multiply = ("OpFAdd", "OpFMul") if self.is_float else ("OpIAdd", "OpIMul")
        rows, columns, addends = self._lines("A", a), self._lines("B", b), iter(self._widened("C", c))
        results = []
        for row in rows:
            for column in columns:
                total = code.emit(multiply, self.type, row[0], column[0])
                for left, right in zip(row[1:], column[1:], strict=True):
                    total = code.emit(add, self.type, total, code.emit(multiply, self.type, left, right))
                if self.saturates and not self.is_float:
                    total = self._saturating_add(total, next(addends))
                else:
                    total = code.emit(add, self.type, total, next(addends))
                results.append(self._convert(total, self.wide, self.result, signed=False))
        return code.emit("OpCompositeConstruct", self.matrices["Result"].id, *results)

    def _lines(self, part: str, value: int) -> list[list[int]]:
        """The whole rows of A, or columns of B, that this lane's block needs."""
        fragment, elements = self.grid.fragment(Shape.of(self.matrices[part])), self._widened(part, value)
        holders = fragment.across if part == "A" else fragment.down
        blocks = [self._from_holder(part, elements, index) for index in range(holders)] if holders > 1 else [elements]
        width = fragment.columns
        if part == "A":
            starts = range(0, fragment.length, width)
            return [[each for block in blocks for each in block[start : start + width]] for start in starts]
        return [[each for block in blocks for each in block[column::width]] for column in range(width)]

    def _from_holder(self, part: str, elements: list[int], index: int) -> list[int]:
        """The fragment of the lane at `index` in this lane's row of the grid for A, or in its column for B."""
        code, columns = self.code, self.grid.columns
        code.capability("GroupNonUniformShuffle")
        lane = code.built_in("SubgroupLocalInvocationId")
        kept, added = (-columns, index) if part == "A" else (columns - 1, index * columns)
        holder = code.with_constant("OpIAdd", code.with_constant("OpBitwiseAnd", lane, kept & 0xFFFFFFFF), added)
        found = []
        for start in range(0, len(elements), _PER_SHUFFLE):
            batch = elements[start : start + _PER_SHUFFLE]
            type = code.vector_type(self.type, len(batch))
            packed = code.emit("OpCompositeConstruct", type, *batch) if batch[1:] else batch[0]
            got = code.emit("OpGroupNonUniformShuffle", type, code.constant(SUBGROUP_SCOPE), packed, holder)
            found += code.split(got, self.type, len(batch)) if batch[1:] else [got]
        return found

    def _widened(self, part: str, value: int) -> list[int]:
        matrix = self.matrices[part]
        elements = self.code.split(value, matrix.item.id, self.grid.fragment(Shape.of(matrix)).length)
        return [self._convert(each, matrix.item.element, self.wide, signed=self.signed[part]) for each in elements]

    def _convert(self, value: int, source: ElementType, result: ElementType, *, signed: bool) -> int:
        if source == result:
            return value
        if result.kind == "float":
            op = "OpFConvert" if source.kind == "float" else "OpConvertSToF" if signed else "OpConvertUToF"
        elif source.kind == "float":
            op = "OpConvertFToS"
        elif signed and source.bits < result.bits:
            op = "OpSConvert"
        else:
            return self.code.resize(value, source, result)
        return self.code.emit(op, self.code.number_type(result), value)

    def _saturating_add(self, product: int, addend: int) -> int:
        """To the range of the result. A product outside that range is undefined, so only this sum can overflow."""
        code, type, bits = self.code, self.type, self.result.bits

        def constant(number: int) -> int:
            return code.constant(number, self.wide)

        total = code.emit("OpIAdd", type, product, addend)
        if not self.signed["Result"]:
            largest = constant((1 << bits) - 1)
            # A signed addend below zero can only take the sum under the range, and any other only over it.
            wrapped = code.emit("OpULessThan", code.boolean, total, product)
            upward = code.emit("OpSelect", type, wrapped, largest, code.extended("UMin", type, total, largest))
            if not self.signed["C"]:
                return upward
            downward = code.emit("OpSelect", type, wrapped, total, constant(0))
            is_negative = code.emit("OpSLessThan", code.boolean, addend, constant(0))
            return code.emit("OpSelect", type, is_negative, downward, upward)

        largest, least = constant((1 << bits - 1) - 1), constant(-(1 << bits - 1))
        room_above = code.emit("OpISub", type, largest, product)
        room_below = code.emit("OpISub", type, product, least)
        # Both rooms and the addend's magnitude fit in the unsigned type.
        is_over = code.emit("OpUGreaterThan", code.boolean, addend, room_above)
        upward = code.emit("OpSelect", type, is_over, largest, total)
        if not self.signed["C"]:
            return upward
        is_under = code.emit("OpUGreaterThan", code.boolean, code.emit("OpSNegate", type, addend), room_below)
        downward = code.emit("OpSelect", type, is_under, least, total)
        is_negative = code.emit("OpSLessThan", code.boolean, addend, constant(0))
        return code.emit("OpSelect", type, is_negative, downward, upward)
