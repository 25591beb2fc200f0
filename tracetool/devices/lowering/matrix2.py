"""VK_NV_cooperative_matrix2: workgroup scope, tensors, reductions, per-element operations and changes of use.

As in matrices.py, a matrix becomes an array of the invocation's fragment. Here that depends on the matrix's size
alone, so a change of use moves nothing, and what needs other invocations' elements gets them through shared memory.
"""

from collections.abc import Callable
from functools import partial

from tracetool.devices.lowering.control_flow import LocalArray
from tracetool.devices.lowering.fragment_layout import Fragment, Shape, choose_fragments
from tracetool.devices.lowering.lane_arrays import ARRAY_OPERATIONS, LaneArrays
from tracetool.devices.lowering.matrices import Matrices, changes_use
from tracetool.devices.lowering.matrix_products import Product
from tracetool.devices.lowering.rewriter import U32, cannot_lower, element_of
from tracetool.devices.lowering.staged_operations import StagedOperations
from tracetool.devices.lowering.staging import COLUMNS, ROWS, Block
from tracetool.devices.lowering.target import Target
from tracetool.devices.lowering.tensor_addressing import TENSOR_STATE, TENSOR_TYPES
from tracetool.devices.lowering.tensor_memory import Tensors
from tracetool.devices.lowering.vector_memory import forbids_aliases, storage_class
from tracetool.spirv import grammar, types
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module
from tracetool.spirv.specialize import MATRIX_TYPES, Specialized

Matrix = types.CooperativeMatrix
_OPERATIONS = {f"OpCooperativeMatrix{name}NV" for name in ("Convert", "Transpose", "Reduce", "PerElementOp")}


class Matrices2(Matrices):
    @classmethod
    def is_needed(cls, module: Module, target: Target) -> bool:
        values = Specialized.without_device(module, dict(target.specialization))
        matrices = [values.type(each.id) for each in module.declared(*MATRIX_TYPES)]
        return bool(
            any(module.declared(*TENSOR_TYPES))
            or "CooperativeMatrixConversionQCOM" in module.capabilities
            or any(isinstance(each, Matrix) and each.scope == "workgroup" for each in matrices)
            or (matrices and any(each.op in _OPERATIONS or changes_use(values, each) for each in module.instructions))
        )

    def __init__(self, source: Module, target: Target) -> None:
        super().__init__(source, target)
        self.tensors = Tensors(self, self._block)
        self.staged = StagedOperations(self, list(self.matrices.values()), self._block)

    def lay_out(self, values: Specialized) -> Callable[[Matrix], Fragment]:
        return choose_fragments(values, self.target.lanes, self.target.invocations)

    def place_in_grid(self, matrix: Matrix) -> tuple[int, int]:
        holder = self.built_in("LocalInvocationIndex" if matrix.scope == "workgroup" else "SubgroupLocalInvocationId")
        return self.with_constant("OpUDiv", holder, self.fragment(matrix).across), holder

    def multiply_add(self, product: Product, *operands: int) -> int:
        return self.staged.multiply_add(product, *operands)

    def declaration(self, instruction: Instruction) -> None:
        if tensor := self.tensors.types.get(instruction.id):
            self.add(Instruction("OpTypeArray", 0, tensor.id, (self.u32, self.constant(tensor.length))))
        elif not forbids_aliases(self, instruction):
            super().declaration(instruction)

    def instruction(self, instruction: Instruction) -> None:
        op, type, id, _ = instruction
        if op.startswith(TENSOR_STATE):
            self.construct(instruction, self.tensors.types[type].result_of(instruction))
        elif id in self.tensors.decoders.loads:
            self.define(instruction, self.tensors.decoders.load(instruction))
        elif op == "OpCooperativeMatrixLoadTensorNV":
            self.define(instruction, self.tensors.transfer(instruction, self.matrices[type]))
        elif op == "OpCooperativeMatrixStoreTensorNV":
            with self.as_one_step(instruction):
                self.tensors.transfer(instruction, self.matrix_of(instruction.object))
        elif op == "OpCooperativeMatrixPerElementOpNV":
            self.define(instruction, self._per_element(instruction))
        elif op in ARRAY_OPERATIONS:
            self.define(instruction, LaneArrays(self.staged).result_of(instruction))
        elif op in _OPERATIONS:
            body = self._operation(instruction, self.matrix_of(instruction.matrix), self.matrices[type])
            key = (op, instruction.operands[1:])
            self.define(instruction, self.call(key, type, self.typed([instruction.matrix]), body))
        else:
            super().instruction(instruction)

    def _operation(self, instruction: Instruction, matrix: Matrix, result: Matrix) -> Callable[[int], int]:
        """The body of the helper for an instruction on one matrix."""
        size, wanted = Shape.of(matrix)[:2], Shape.of(result)[:2]
        body: Callable[[int], int]
        if instruction.op == "OpCooperativeMatrixConvertNV":
            fits, body = size == wanted, partial(self._retyped, result)
        elif instruction.op == "OpCooperativeMatrixTransposeNV":
            fits, body = size == wanted[::-1], partial(self.staged.transpose, matrix, result)
        else:
            _, mask, function = instruction.operands
            match sorted(grammar.flags_of("CooperativeMatrixReduce", mask)):
                case ["2x2"]:
                    fits = size == (2 * result.rows, 2 * result.columns)
                    body = partial(self.staged.reduce_2x2, matrix, result, function)
                case [mode]:
                    axis = ROWS if mode == "Row" else COLUMNS
                    fits = size[axis] == wanted[axis]
                    body = partial(self.staged.reduce_lines, matrix, result, axis, function)
                case modes:
                    fits, body = modes == ["Column", "Row"], partial(self.staged.reduce_all, matrix, result, function)
        if not fits or (matrix.scope, matrix.item.element) != (result.scope, result.item.element):
            raise cannot_lower(instruction, "has a result that does not fit its operand")
        return body

    def _retyped(self, result: Matrix, value: int) -> int:
        elements = self.split(value, result.item.id, self.fragment(result).length)
        return self.emit("OpCompositeConstruct", result.id, *elements)

    def _per_element(self, instruction: Instruction) -> int:
        matrix, (first, function, *further) = self.matrices[instruction.type], instruction.operands
        self.check_sizes(instruction, [first, *further])
        operands = self.typed([first, *further])
        coordinates = [self.values.type(each.type) for each in self.source.function(function).parameters[:2]]

        def body(*parameters: int) -> int:
            found, arrays = LocalArray(self, matrix.id, matrix.item.id), {}
            for parameter, (operand, type) in zip(parameters, operands, strict=True):
                if type in self.matrices:
                    arrays[parameter] = LocalArray(self, type, self.matrices[type].item.id, parameter)
                elif storage_class(self, operand) == types.PHYSICAL:
                    self.decorate(parameter, "Aliased")

            def call(index: int, *place: int) -> None:
                cast = [self.bitcast(at, U32, element_of(to) or U32) for at, to in zip(place, coordinates, strict=True)]
                arguments = [arrays[each][index] if each in arrays else each for each in parameters]
                found[index] = self.emit("OpFunctionCall", matrix.item.id, function, *cast, *arguments)

            self._block(matrix).visit(self, call)
            return found.load()

        return self.call((instruction.op, function), matrix.id, operands, body)

    def _block(self, matrix: Matrix) -> Block:
        size = self.fragment(matrix)[:2]
        corner = [self.with_constant("OpIMul", *pair) for pair in zip(self.own_block(matrix), size, strict=True)]
        return Block((matrix.rows, matrix.columns), size, corner)
