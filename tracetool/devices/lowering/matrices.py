"""A cooperative matrix becomes an array of the lane's fragment, and its instructions ordinary arithmetic."""

from tracetool.devices.lowering.arrays import MOVES, ArrayRewriter
from tracetool.devices.lowering.fragment_layout import Fragment, Shape, choose_grid, matrix_type
from tracetool.devices.lowering.matrix_memory import Tile
from tracetool.devices.lowering.matrix_products import multiply_add
from tracetool.devices.lowering.rewriter import cannot_lower, capability_of
from tracetool.devices.lowering.target import Target
from tracetool.spirv import types
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module
from tracetool.spirv.specialize import MATRIX_TYPES, Specialized
from tracetool.spirv.subgroups import SUBGROUP_SCOPE

_ELEMENT_WISE = {
    *("OpFNegate", "OpSNegate", "OpFAdd", "OpIAdd", "OpFSub", "OpISub", "OpFMul", "OpIMul"),
    *("OpFDiv", "OpSDiv", "OpUDiv", "OpMatrixTimesScalar", "OpBitcast"),
    *("OpConvertFToU", "OpConvertFToS", "OpConvertSToF", "OpConvertUToF", "OpUConvert", "OpSConvert", "OpFConvert"),
}
_COOPMAT2_PREFIXES = ("OpCooperativeMatrix", "OpTypeTensor", "OpTensor", "OpCreateTensor")
_REFUSAL = "has no lowering: VK_NV_cooperative_matrix2 is not lowered"


def lower_matrices(module: Module, target: Target) -> Module:
    if not any(_is_about_matrices(capability_of(each)) for each in module.preamble):
        return module
    return _Matrices(module, target).run()


def _is_about_matrices(name: str) -> bool:
    return any(part in name for part in ("CooperativeMatrix", "cooperative_matrix", "TensorAddressing", "tensor_addr"))


class _Matrices(ArrayRewriter):
    noun = "matrix"
    fills = ("CompositeConstruct", "ConstantComposite", "ReplicateEXT")

    def __init__(self, source: Module, target: Target) -> None:
        super().__init__(source, target)
        for each in source.instructions:
            if each.op.startswith(_COOPMAT2_PREFIXES) and not each.op.endswith("KHR"):
                raise cannot_lower(each, _REFUSAL)
        specialization = dict(target.specialization)
        self.grid = choose_grid(Specialized(source, specialization, lambda _: 1), target.lanes)
        self.values = Specialized(source, specialization, lambda matrix: self._fragment(matrix).length)
        self.matrices = {each.id: matrix_type(self.values, each.id) for each in source.declared(*MATRIX_TYPES)}
        self.arrays = {id: (each.item, self._fragment(each).length) for id, each in self.matrices.items()}
        if self.matrices and target.invocations % target.lanes:
            reason = f"needs whole subgroups of {target.lanes}, and the workgroup has {target.invocations} invocations"
            raise cannot_lower(source.definition(min(self.matrices)), reason)

    def declaration(self, instruction: Instruction) -> None:
        op, type, id, _ = instruction
        operation = self.source.inner_operation(instruction) if op == "OpSpecConstantOp" else instruction
        if operation.op == "OpCooperativeMatrixLengthKHR":
            self.add(Instruction("OpConstant", type, id, (self.values.integer(id),)))
        elif not _is_about_matrices(capability_of(instruction)):
            super().declaration(instruction)

    def instruction(self, instruction: Instruction) -> None:
        op, type, id, _ = instruction
        if op == "OpCooperativeMatrixLengthKHR":
            length = self._fragment(self.matrices[instruction.type_]).length
            self.define(instruction, self.declare("OpConstant", length, type=type))
        elif op == "OpCooperativeMatrixStoreKHR":
            self._store(instruction)
        elif type not in self.matrices or op in MOVES:
            self.code.append(instruction)
        elif op.endswith(self.fills):
            self.code.append(self.filled(instruction))
        elif op == "OpCooperativeMatrixMulAddKHR":
            parts = [self._matrix_of(each) for each in (instruction.a, instruction.b, instruction.c, id)]
            self.define(instruction, multiply_add(self, instruction, parts, self.grid))
        else:
            self.code.append(Instruction("OpCompositeConstruct", type, id, tuple(self._elements_of(instruction))))

    def _elements_of(self, instruction: Instruction) -> list[int]:
        op, type, _, operands = instruction
        matrix = self.matrices[type]
        if op == "OpCooperativeMatrixLoadKHR":
            return self._tile(instruction, matrix).load()
        if op not in _ELEMENT_WISE and op != "OpSelect":
            raise cannot_lower(instruction, "on a matrix has no lowering")
        if any(self.is_replaced(each) and Shape.of(self._matrix_of(each)) != Shape.of(matrix) for each in operands):
            raise cannot_lower(instruction, f"changes a matrix's use, and so {_REFUSAL}")
        return self.element_wise(instruction)

    def _store(self, instruction: Instruction) -> None:
        """Matrix hardware moves a tile in one step, and kernels rely on that where barriers are due. Lanes do not."""
        matrix = self._matrix_of(instruction.object)
        pointer = self.values.type_of(instruction.pointer)
        is_read = self.target.in_place or (isinstance(pointer, types.Pointer) and pointer.storage == "Workgroup")
        if is_read:
            self.barrier(SUBGROUP_SCOPE)
        self._tile(instruction, matrix).store(self.elements(instruction.object))
        if is_read:
            self.barrier(SUBGROUP_SCOPE)

    def _tile(self, instruction: Instruction, matrix: types.CooperativeMatrix) -> Tile:
        fragment, lane = self._fragment(matrix), self.built_in("SubgroupLocalInvocationId")
        places = (self.with_constant("OpUDiv", lane, self.grid.columns), fragment.down), (lane, fragment.across)
        row, column = (self.with_constant("OpUMod", place, count) for place, count in places)
        return Tile(self, instruction, matrix.item.element, fragment, (row, column))

    def _fragment(self, matrix: types.CooperativeMatrix) -> Fragment:
        return self.grid.fragment(Shape.of(matrix))

    def _matrix_of(self, value: int) -> types.CooperativeMatrix:
        return matrix_type(self.values, self.source.definition(value).type)
