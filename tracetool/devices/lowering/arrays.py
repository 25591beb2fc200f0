"""The base of the passes that replace cooperative matrices and vectors with arrays of their elements."""

from tracetool.devices.lowering.rewriter import ARITHMETIC_DECORATIONS, Rewriter, cannot_lower, decoration_of
from tracetool.spirv import types
from tracetool.spirv.binary import Instruction

MOVES = {"OpLoad", "OpCopyObject", "OpPhi", "OpUndef", "OpFunctionCall", "OpCompositeExtract", "OpCompositeInsert"}
"""These instructions work on an array just as on the matrix or vector that it replaces."""
_CONSTANTS = ("OpConstantComposite", "OpSpecConstantComposite", "OpConstantNull")


class ArrayRewriter(Rewriter):
    noun: str
    arrays: dict[int, tuple[types.Scalar, int]]
    """The element type and length of the array for each replaced type."""
    fills: tuple[str, ...]
    """The endings of the instructions whose one operand stands for every element."""

    def declaration(self, instruction: Instruction) -> None:
        op, type, id, _ = instruction
        operation = self.source.inner_operation(instruction) if op == "OpSpecConstantOp" else instruction
        if id in self.arrays:
            item, length = self.arrays[id]
            self.number_type(item.element)
            self.add(Instruction("OpTypeArray", 0, id, (item.id, self.constant(length))))
        elif type in self.arrays and op.endswith(self.fills):
            self.add(self.filled(instruction))
        elif type in self.arrays and operation.op not in (*MOVES, *_CONSTANTS):
            raise cannot_lower(operation, f"on a constant {self.noun} has no lowering")
        elif not (decoration_of(instruction) in ARITHMETIC_DECORATIONS and self.is_replaced(instruction.target)):
            super().declaration(instruction)

    def is_replaced(self, value: int) -> bool:
        return self.source.definition(value).type in self.arrays

    def elements(self, value: int) -> list[int]:
        item, length = self.arrays[self.source.definition(value).type]
        return self.split(value, item.id, length)

    def filled(self, instruction: Instruction) -> Instruction:
        _, length = self.arrays[instruction.type]
        op = instruction.op.removesuffix("ReplicateEXT")
        return instruction._replace(op=op, operands=instruction.operands * length)

    def element_wise(self, instruction: Instruction) -> list[int]:
        """The instruction on each element, with its arithmetic decorations. A scalar operand goes to all of them."""
        op, (item, length) = instruction.op, self.arrays[instruction.type]
        if op.endswith("TimesScalar"):
            op = "OpFMul" if item.element.kind == "float" else "OpIMul"
        function = (instruction.set, instruction.instruction) if op == "OpExtInst" else ()
        arguments = instruction.arguments if function else instruction.operands
        columns = [self.elements(each) if self.is_replaced(each) else [each] * length for each in arguments]
        results = [self.emit(op, item.id, *function, *row) for row in zip(*columns, strict=True)]
        self.copy_arithmetic(instruction, results)
        return results
