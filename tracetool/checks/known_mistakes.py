"""Known mistakes of authors and compilers that are valid SPIR-V. Each shows in what the shader gives once fixed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tracetool.checks.locations import location_at
from tracetool.checks.observation import gives_recording
from tracetool.reference import Evaluation, Settings, evaluate
from tracetool.spirv.binary import Instruction
from tracetool.spirv.builder import Builder
from tracetool.spirv.module import Module
from tracetool.trace.data import same_bytes
from tracetool.trace.model import Dispatch, Shader

_STRIDE_PLACES = {"OpCooperativeMatrixLoadKHR": 2, "OpCooperativeMatrixStoreKHR": 3}
_MOST_TRIED_ALONE = 4


def known_mistake_behind(dispatch: Dispatch, settings: Settings) -> str:
    """The mistake without which the shader gives its recording, if there is one."""
    assert dispatch.kernel
    for fixed, sentence in _candidate_fixes(dispatch.kernel.shader.module):
        if gives_recording(_with_module(dispatch, fixed), settings):
            return sentence
    return ""


def lost_signs(dispatch: Dispatch, evaluation: Evaluation, settings: Settings) -> list[str]:
    """A note if negative elements that are taken as unsigned reach an output."""
    signed = _signed(dispatch.kernel.shader.module) if dispatch.kernel and evaluation.status == "ok" else None
    if signed is None:
        return []
    other = evaluate(_with_module(dispatch, signed[0]), replace(settings, bounds=False))
    if all(same_bytes(each.read(), evaluation.outputs[index].read()) for index, each in other.outputs.items()):
        return []
    return [f"{signed[1]}, and the result is another with the SignedComponents operands"]


def _candidate_fixes(module: Module) -> Iterator[tuple[Module, str]]:
    if signed := _signed(module):
        yield signed[0], f"{signed[1]}, and gives the expected output once it has the SignedComponents operands"
    ratios = {at: ratio for at, each in enumerate(module.instructions) if (ratio := _per_pointee(module, each)) > 1}
    alone = [{at: ratio} for at, ratio in ratios.items()] if 1 < len(ratios) <= _MOST_TRIED_ALONE else []
    for chosen in filter(None, [*alone, ratios]):
        at, ratio = next(iter(chosen.items()))
        sentence = (
            f"{location_at(module, at)} gives the expected output once its stride is divided by {ratio}: a stride "
            "counts items of the pointer's type, not elements of the matrix"
        )
        yield _with_divided_strides(module, chosen), sentence


def _with_module(dispatch: Dispatch, module: Module) -> Dispatch:
    assert dispatch.kernel
    return replace(dispatch, kernel=replace(dispatch.kernel, shader=Shader(module.to_bytes())))


def _signed(module: Module) -> tuple[Module, str] | None:
    """With the operands of each multiply-add following their types, if that is a change."""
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


def _with_divided_strides(module: Module, ratios: Mapping[int, int]) -> Module:
    builder, start = Builder(module), len(module.preamble)

    def fixed(at: int, access: Instruction) -> Sequence[Instruction]:
        if at not in ratios:
            return [access]
        operands, place = list(access.operands), _STRIDE_PLACES[access.op]
        type = module.definition(access.stride).type
        words = (ratios[at], 0) if _bits(module, type) == 64 else (ratios[at],)
        divisor = builder.declare("OpConstant", *words, type=type)
        division = Instruction("OpUDiv", type, builder.new_id(), (access.stride, divisor))
        operands[place] = division.id
        return [division, access._replace(operands=tuple(operands))]

    return builder.build(new for pair in enumerate(module.instructions[start:], start) for new in fixed(*pair))


def _type_of(module: Module, id: int) -> Instruction:
    return module.definition(module.definition(id).type)


def _bits(module: Module, type: int) -> int:
    """Of a scalar or a vector. Otherwise 0."""
    definition = module.definition(type)
    if definition.op == "OpTypeVector":
        return _bits(module, definition.component_type) * int(definition.component_count)
    return int(definition.width) if definition.op in ("OpTypeInt", "OpTypeFloat") else 0
