"""Which lane holds which elements of a matrix.

The lanes of a subgroup form a grid. Each holds one block of an accumulator, and with it the rows of A and the columns
of B that this block needs, so that a multiply-add takes no traffic between lanes. Several lanes then hold the same
elements of A and B. A kernel that could count those twice gets them shared out instead, and shuffles to multiply.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import gcd
from typing import NamedTuple

from tracetool.devices.lowering.rewriter import cannot_lower, component_of
from tracetool.spirv import types
from tracetool.spirv.binary import Instruction
from tracetool.spirv.specialize import MATRIX_TYPES, Specialized
from tracetool.spirv.usage import COPIES

MAX_FRAGMENT = 4096
"""Elements of one matrix in one lane."""


class Shape(NamedTuple):
    rows: int
    columns: int
    use: str | None

    @staticmethod
    def of(matrix: types.CooperativeMatrix) -> "Shape":
        return Shape(matrix.rows, matrix.columns, matrix.use)


class Fragment(NamedTuple):
    """The matrix is cut into `down` by `across` blocks of `rows` by `columns`. A lane holds one, row after row."""

    rows: int
    columns: int
    down: int
    across: int

    @property
    def length(self) -> int:
        return self.rows * self.columns


@dataclass(frozen=True)
class Grid:
    """Lane `n` is in row `n // columns` and column `n % columns`. Where blocks are fewer, they repeat."""

    rows: int
    columns: int
    counted: frozenset[Shape]
    """The matrices of which no two lanes may hold the same element."""

    def fragment(self, shape: Shape) -> Fragment:
        is_counted = shape in self.counted
        down = gcd(shape.rows, self.rows) if shape.use != "B" or is_counted else 1
        across = gcd(shape.columns, self.columns) if shape.use != "A" or is_counted else 1
        return Fragment(shape.rows // down, shape.columns // across, down, across)


def choose_grid(values: Specialized, lanes: int) -> Grid:
    """The one with the smallest fragments, among those that keep the kernel's meaning."""
    module = values.module
    shapes = {Shape.of(matrix_type(values, each.id)): each for each in module.declared(*MATRIX_TYPES)}
    counted = dict(_inspections(values)) if _elements_can_leave(values) else {}
    stores = [each for each in module.instructions if each.op == "OpCooperativeMatrixStoreKHR"]

    def obstacles(grid: Grid) -> list[tuple[Instruction, str]]:
        found = [
            (each, "stores rows or columns that do not fill whole elements of its pointer")
            for each in stores
            if not _stores_whole_scalars(values, grid, each)
        ]
        for shape, instruction in counted.items():
            if grid.fragment(shape).length * lanes != shape.rows * shape.columns:
                size = f"{shape.rows}×{shape.columns}"
                found.append((instruction, f"looks into a {size} matrix that cannot be shared evenly by {lanes} lanes"))
        return found

    sides = [1 << power for power in range(lanes.bit_length())]
    grids = [Grid(rows, columns, frozenset(counted)) for rows in sides for columns in sides if rows * columns <= lanes]
    best = min(grids, key=lambda grid: (len(obstacles(grid)), sum(grid.fragment(shape).length for shape in shapes)))
    for instruction, reason in obstacles(best):
        raise cannot_lower(instruction, reason)
    for shape, declaration in shapes.items():
        if not 0 < (length := best.fragment(shape).length) <= MAX_FRAGMENT:
            raise cannot_lower(
                declaration, f"gives a lane {length:,} elements, and 1 to {MAX_FRAGMENT:,} can be lowered"
            )
    return best


def matrix_type(values: Specialized, id: int) -> types.CooperativeMatrix:
    type, definition = values.type(id), values.module.definition(id)
    if not isinstance(type, types.CooperativeMatrix) or not type.use:
        raise cannot_lower(definition)
    if type.scope != "subgroup":
        raise cannot_lower(definition, "has workgroup scope, and VK_NV_cooperative_matrix2 is not lowered")
    return type


def pointee_of(values: Specialized, pointer: int) -> types.Type:
    type = values.type_of(pointer)
    if not isinstance(type, types.Pointer) or not type.pointee:
        raise cannot_lower(values.module.definition(pointer), "is an untyped pointer, which has no lowering")
    return values.type(type.pointee)


def chain_types(values: Specialized, chain: Instruction) -> list[types.Type]:
    """The type that each index of an access chain selects a part of. A leading step over whole objects is left out."""
    type, passed = pointee_of(values, chain.base), []
    for index in chain.indexes:
        passed.append(type)
        type = _part(type, values.integer(index) if isinstance(type, types.Struct) else 0)
    return passed


def _part(type: types.Type, index: int) -> types.Type:
    if isinstance(type, types.Struct):
        return type.members[index].type
    return type.item if isinstance(type, types.Sequential | types.CooperativeMatrix) else type


def _stores_whole_scalars(values: Specialized, grid: Grid, store: Instruction) -> bool:
    """Two lanes cannot each write half a word."""
    matrix = matrix_type(values, values.module.definition(store.object).type)
    fragment = grid.fragment(Shape.of(matrix))
    run = fragment.rows if values.integer(store.memory_layout) else fragment.columns
    return run * matrix.item.size % max(component_of(pointee_of(values, store.pointer)).size, 1) == 0


def _inspections(values: Specialized) -> Iterator[tuple[Shape, Instruction]]:
    """The instructions that ask for a matrix's length, or reach for one of its elements."""
    for each in values.module.instructions:
        operation = values.module.inner_operation(each) if each.op == "OpSpecConstantOp" else each
        indexed: list[types.Type] = []
        if operation.op == "OpCooperativeMatrixLengthKHR":
            indexed = [values.type(operation.type_)]
        elif operation.op in ("OpAccessChain", "OpInBoundsAccessChain"):
            indexed = chain_types(values, operation)[-1:]
        elif operation.op in ("OpCompositeExtract", "OpCompositeInsert"):
            indexed = [values.type_of(operation.composite)]
            for index in operation.indexes[:-1]:
                indexed = [_part(indexed[0], index)]
        yield from ((Shape.of(type), each) for type in indexed if isinstance(type, types.CooperativeMatrix))


def _elements_can_leave(values: Specialized) -> bool:
    """Whether a value can get out of its lane other than as part of a matrix."""
    for each in values.module.instructions:
        if each.op.startswith(("OpAtomic", "OpGroup", "OpCooperativeVector")):
            return True
        if each.op in ("OpStore", *COPIES):
            pointer = values.type_of(each.pointer if each.op == "OpStore" else each.target)
            if not isinstance(pointer, types.Pointer) or pointer.storage not in ("Function", "Private"):
                return True
    return False
