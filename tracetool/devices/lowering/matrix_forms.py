"""Respells other matrix extensions as SPV_KHR_cooperative_matrix and SPV_NV_cooperative_matrix2, for the later passes.

They are SPV_NV_cooperative_matrix, the conversions of SPV_EXT_cooperative_matrix_maintenance1, and decode vectors.
"""

from collections import defaultdict
from typing import Any

from tracetool.devices.lowering.dead_code import remove_dead_code
from tracetool.devices.lowering.rewriter import ARITHMETIC_DECORATIONS, Rewriter, decoration_of
from tracetool.devices.lowering.target import Target
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module
from tracetool.spirv.usage import signs_of

_CAPABILITIES = {"CooperativeMatrixNV", "CooperativeMatrixConversionsEXT", "CooperativeMatrixDecodeVectorNV"}
_TRANSPOSE, _CONVERT = "CooperativeMatrixTransposeEXT", "OpCooperativeMatrixConvertNV"
_DECODE_VECTOR = grammar.value_of("TensorAddressingOperands", "DecodeVectorFunc")
_A, _B, _ACCUMULATOR = range(3)


class MatrixForms(Rewriter):
    @classmethod
    def is_needed(cls, module: Module, target: Target) -> bool:
        return bool(module.capabilities & _CAPABILITIES) or any(each.op == _CONVERT for each in module.instructions)

    def run(self) -> Module:
        return remove_dead_code(super().run(), self.target)

    def __init__(self, source: Module, target: Target) -> None:
        super().__init__(source, target)
        roles = defaultdict(set)
        for each in source.instructions:
            if each.op == "OpCooperativeMatrixMulAddNV":
                for id, use in zip((*each.operands, each.id), (_A, _B, _ACCUMULATOR, _ACCUMULATOR), strict=True):
                    roles[source.definition(id).type].add(use)
        self.uses = {type: max(uses) for type, uses in roles.items()}
        """An NV type has none. One that plays several roles is converted for the others."""

    def declaration(self, instruction: Instruction) -> None:
        op, _, id, operands = instruction
        if op == "OpTypeCooperativeMatrixNV":
            use = self.constant(self.uses.get(id, _ACCUMULATOR))
            self.add(Instruction("OpTypeCooperativeMatrixKHR", 0, id, (*operands, use)), share=True)
        elif op == "OpSpecConstantOp" and self.source.inner_operation(instruction).op == "OpCooperativeMatrixLengthNV":
            self.add(
                instruction._replace(operands=(grammar.opcode("OpCooperativeMatrixLengthKHR").number, operands[1]))
            )
        elif not (decoration_of(instruction) and _TRANSPOSE in self.source.decorations(instruction.target)):
            super().declaration(instruction)

    def instruction(self, instruction: Instruction) -> None:
        op, type, id, operands = instruction
        if _TRANSPOSE in self.source.decorations(id):
            instruction = Instruction("OpCooperativeMatrixTransposeNV", type, id, (self._untransposed(instruction),))
        elif op == _CONVERT and self._component(type) != self._component(self._type(instruction.matrix)):
            instruction = instruction._replace(op="OpBitcast")  # Only the sign may differ.
        elif op in ("OpCooperativeMatrixLoadNV", "OpCooperativeMatrixStoreNV"):
            at, layout = 1 if id else 2, self.constant(self.values.integer(instruction.column_major))
            words = (*operands[:at], layout, instruction.stride, *operands[at + 2 :])
            instruction = Instruction(op.replace("NV", "KHR"), type, id, words)
        elif op == "OpCooperativeMatrixLengthNV":
            instruction = instruction._replace(op="OpCooperativeMatrixLengthKHR")
        elif op == "OpCooperativeMatrixMulAddNV":
            signs = sum(is_signed << bit for bit, is_signed in enumerate(signs_of(self.source, instruction)))
            factors = self._as_use(instruction.a, _A), self._as_use(instruction.b, _B)
            instruction = Instruction("OpCooperativeMatrixMulAddKHR", type, id, (*factors, instruction.c, signs))
        elif op == "OpCooperativeMatrixLoadTensorNV" and instruction.tensor_addressing_operands & _DECODE_VECTOR:
            # A device may always choose the scalar function. The vector one is the last operand.
            words = operands[:-1]
            at = grammar.operand_start(op, operands, "tensor_addressing_operands")
            instruction = instruction._replace(operands=(*words[:at], words[at] & ~_DECODE_VECTOR, *words[at + 1 :]))
        self.code.append(instruction)

    def _type(self, value: int) -> int:
        return self.source.definition(value).type

    def _component(self, matrix: int) -> Any:
        return self.source.definition(matrix).component_type

    def _as_use(self, value: int, use: int) -> int:
        if self.uses[self._type(value)] == use:
            return value
        size = self.source.definition(self._type(value)).operands
        return self.emit(_CONVERT, self.declare("OpTypeCooperativeMatrixKHR", *size, self.constant(use)), value)

    def _untransposed(self, conversion: Instruction) -> int:
        """The conversion alone, to a matrix of its operand's shape and use."""
        [value] = conversion.operands
        component, (own, *shape) = self._component(conversion.type), self.source.definition(self._type(value)).operands
        if component == own:
            return value
        type = self.declare("OpTypeCooperativeMatrixKHR", component, *shape)
        converted = self.emit("OpBitcast" if conversion.op == _CONVERT else conversion.op, type, value)
        for name, parameters in self.source.decorations(conversion.id).items():
            if name in ARITHMETIC_DECORATIONS:
                self.decorate(converted, name, *parameters)
        return converted
