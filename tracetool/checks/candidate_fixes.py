"""Small changes to a shader, each of which undoes one known mistake of authors or compilers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

from tracetool.checks.locations import location_at
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.builder import Builder
from tracetool.spirv.module import Module
from tracetool.spirv.moves import root_of, storage_at

Fix = tuple[Module, str]
"""The changed module, and what to say if that gives the expected output."""
_Edit = Callable[[Builder, Instruction], Sequence[Instruction]]

_STRIDE_PLACES = {"OpCooperativeMatrixLoadKHR": 2, "OpCooperativeMatrixStoreKHR": 3}
"""The layout stands just before."""
_MOST_TRIED_ALONE = 4
_SIGNS = {"LessThan": "<", "LessThanEqual": "<=", "GreaterThan": ">", "GreaterThanEqual": ">="}
_COMPARISONS = {f"Op{type}{name}": name for type in "US" for name in _SIGNS}


def matrix_fixes(module: Module) -> Iterator[Fix]:
    if signed := with_signed_operands(module):
        yield signed[0], f"{signed[1]}, and gives the expected output once it has the SignedComponents operands"
    yield from chain(_divided_strides(module), _other_layouts(module))


def scalar_fixes(module: Module) -> Iterator[Fix]:
    return chain(_other_bit_masks(module), _other_comparisons(module))


def _edited(module: Module, edits: Mapping[int, _Edit]) -> Module:
    """`edits` are by position."""
    builder, start = Builder(module), len(module.preamble)
    code = enumerate(module.instructions[start:], start)
    return builder.build(new for at, each in code for new in (edits[at](builder, each) if at in edits else [each]))


def _constant_at(module: Module, place: int, value: int) -> _Edit:
    """Replaces an operand, which is a 32-bit integer."""

    def edit(builder: Builder, instruction: Instruction) -> Sequence[Instruction]:
        type = module.definition(instruction.operands[place]).type
        return [instruction.with_operand(place, builder.declare("OpConstant", value, type=type))]

    return edit


def _divided_strides(module: Module) -> Iterator[Fix]:
    def divide(ratio: int, builder: Builder, access: Instruction) -> Sequence[Instruction]:
        type = module.definition(access.stride).type
        divisor = builder.declare("OpConstant", *((ratio, 0) if _bits(module, type) == 64 else (ratio,)), type=type)
        division = Instruction("OpUDiv", type, builder.new_id(), (access.stride, divisor))
        return [division, access.with_operand(_STRIDE_PLACES[access.op], division.id)]

    ratios = {at: ratio for at, each in enumerate(module.instructions) if (ratio := _per_pointee(module, each)) > 1}
    alone = [{at: ratio} for at, ratio in ratios.items()] if 1 < len(ratios) <= _MOST_TRIED_ALONE else []
    for chosen in filter(None, [*alone, ratios]):
        at, ratio = next(iter(chosen.items()))
        sentence = (
            f"{location_at(module, at)} gives the expected output once its stride is divided by {ratio}: a stride "
            "counts items of the pointer's type, not elements of the matrix"
        )
        yield _edited(module, {at: partial(divide, ratio) for at, ratio in chosen.items()}), sentence


def _other_layouts(module: Module) -> Iterator[Fix]:
    """All loads of one type from one variable change together, since loops are unrolled. So do the stores."""
    groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for at, each in enumerate(module.instructions):
        if each.op in _STRIDE_PLACES and (layout := module.definition(each.memory_layout)).op == "OpConstant":
            groups[layout.value, each.type, root_of(module, each.pointer).id].append(at)
    column_major = grammar.value_of("CooperativeMatrixLayout", "ColumnMajorKHR")
    for (value, *_), places in groups.items():
        edit = _constant_at(module, _STRIDE_PLACES[module.instructions[places[0]].op] - 1, value ^ column_major)
        name = "row-major" if value == column_major else "column-major"
        sentence = (
            f"{location_at(module, places[0])} transposes its matrix: it gives the expected output once it is {name}"
        )
        yield _edited(module, dict.fromkeys(places, edit)), sentence


def other_push_constants(module: Module) -> Iterator[Fix]:
    """One use of an integer push constant takes another, such as a row's length in place of its stride."""
    for at, each in enumerate(module.instructions):
        if each.op != "OpAccessChain" or len(each.indexes) != 1 or storage_at(module, each) != "PushConstant":
            continue
        block, index = module.definition(_type_of(module, each.base).type_), module.definition(each.indexes[0])
        if block.op != "OpTypeStruct" or module.definition(block.operands[index.value]).op != "OpTypeInt":
            continue
        for member, type in enumerate(block.operands):
            if member != index.value and type == block.operands[index.value]:
                used, meant = (f"`{module.name(block.id, n) or f'member {n}'}`" for n in (index.value, member))
                sentence = (
                    f"{location_at(module, at)} gives the expected output once it takes the push constant {meant} in "
                    f"place of {used}"
                )
                yield _edited(module, {at: _constant_at(module, 1, member)}), sentence


def _other_bit_masks(module: Module) -> Iterator[Fix]:
    for at, each in enumerate(module.instructions):
        mask = module.definition(each.operand_2) if each.op == "OpBitwiseAnd" else None
        if mask and mask.op == "OpConstant" and _bits(module, mask.type) == 32:
            is_solid = mask.value & mask.value + 1 == 0
            filled = (1 << mask.value.bit_length()) - 1
            for value in (filled >> 1, (filled << 1 | 1) & 0xFFFFFFFF if is_solid else filled):
                sentence = (
                    f"{location_at(module, at)} gives the expected output once its mask is {value:#x}, "
                    f"not {mask.value:#x}"
                )
                yield _edited(module, {at: _constant_at(module, 1, value)}), sentence


def _other_comparisons(module: Module) -> Iterator[Fix]:
    """A mask or a loop that is off by one, or a mask that keeps the wrong side."""

    def renamed(op: str, _: Builder, comparison: Instruction) -> Sequence[Instruction]:
        return [comparison._replace(op=op)]

    for at, each in enumerate(module.instructions):
        if name := _COMPARISONS.get(each.op):
            off_by_one = name.removesuffix("Equal") if name.endswith("Equal") else f"{name}Equal"
            mirrored = name.replace("Less", "Greater") if "Less" in name else name.replace("Greater", "Less")
            for other in (off_by_one, mirrored):
                sentence = (
                    f"{location_at(module, at)} masks the wrong elements: it gives the expected output once it "
                    f"compares with {_SIGNS[other]}, not {_SIGNS[name]}"
                )
                yield _edited(module, {at: partial(renamed, each.op.replace(name, other))}), sentence


def with_signed_operands(module: Module) -> tuple[Module, str] | None:
    """The module with the signs of each multiply-add's operands following their types, if that is a change."""
    signed = tuple(_with_signs(module, each) for each in module.instructions)
    position = next((at for at, each in enumerate(module.instructions) if each != signed[at]), None)
    if position is None:
        return None
    return Module(module.header, signed), f"{location_at(module, position)} takes signed matrices as unsigned"


def _with_signs(module: Module, instruction: Instruction) -> Instruction:
    if instruction.op != "OpCooperativeMatrixMulAddKHR":
        return instruction
    # The mask's lowest bits stand for A, B, C and the result.
    matrices, mask = (instruction.a, instruction.b, instruction.c), instruction.cooperative_matrix_operands or 0
    signs = 0
    for bit, id in enumerate((*matrices, instruction.id)):
        component = module.definition(_type_of(module, id).component_type)
        signs |= (component.op == "OpTypeInt" and component.signedness == 1) << bit
    return instruction._replace(operands=(*matrices, mask | signs)) if signs & ~mask else instruction


def _per_pointee(module: Module, instruction: Instruction) -> int:
    """For a matrix load or store with a stride, how many elements fit into what it points to. Otherwise 0."""
    if instruction.op not in _STRIDE_PLACES or instruction.stride is None:
        return 0
    pointer, matrix = _type_of(module, instruction.pointer), _type_of(module, instruction.id or instruction.object)
    if pointer.op != "OpTypePointer":
        return 0
    return _bits(module, pointer.type_) // max(_bits(module, matrix.component_type), 1)


def _type_of(module: Module, id: int) -> Instruction:
    return module.definition(module.definition(id).type)


def _bits(module: Module, type: int) -> int:
    """The bits of a scalar or a vector type. Otherwise 0."""
    definition = module.definition(type)
    if definition.op == "OpTypeVector":
        return _bits(module, definition.component_type) * int(definition.component_count)
    return int(definition.width) if definition.op in ("OpTypeInt", "OpTypeFloat") else 0
