"""An invocation's fragment of a tensor load or store, as a loop of ordinary loads and stores."""

from collections.abc import Callable
from copy import copy
from functools import partial

from tracetool.devices.lowering.control_flow import UNROLL, Local, LocalArray, only_if
from tracetool.devices.lowering.decoding import Decoders, tensor_operands
from tracetool.devices.lowering.fragment_layout import pointee_of
from tracetool.devices.lowering.matrix_memory import ArrayElements, PointedArray
from tracetool.devices.lowering.rewriter import U32, Rewriter, cannot_lower, element_access, element_of
from tracetool.devices.lowering.staging import Block
from tracetool.devices.lowering.tensor_addressing import TENSOR_TYPES, Addressing, TensorType
from tracetool.devices.lowering.vector_memory import Buffers, Location, storage_class
from tracetool.elements import ElementType
from tracetool.spirv import types
from tracetool.spirv.binary import Instruction

Matrix = types.CooperativeMatrix


class _InBuffer:
    def __init__(self, buffers: Buffers, place: Location, element: ElementType, access: Instruction) -> None:
        self.buffers, self.place, self.element, self.access = buffers, place, element, access

    def load(self, position: int) -> int:
        return self.buffers.load(self.place, self._index(position), self.element, self.access)

    def store(self, position: int, value: int) -> None:
        self.buffers.store(self.place, self._index(position), self.element, value, self.access)

    def _index(self, position: int) -> int:
        code = self.buffers.code
        return code.emit("OpIAdd", code.u32, self.buffers.first_index(self.place, self.element), position)


Memory = _InBuffer | ArrayElements


class Tensors:
    def __init__(self, code: Rewriter, block_of: Callable[[Matrix], Block]) -> None:
        self.code, self.block_of, self.buffers = code, block_of, Buffers(code)
        self.decoders = Decoders(code, self.buffers)
        self.types = {each.id: TensorType(code, each) for each in code.source.declared(*TENSOR_TYPES)}
        self.clips = any(each.op == "OpTensorViewSetClipNV" for each in code.source.instructions)

    def transfer(self, instruction: Instruction, matrix: Matrix) -> int:
        """Calls a helper for a load or store. A load's result is the matrix."""
        code, optional = self.code, tensor_operands(instruction)
        states = [id for id in (instruction.tensor_layout, optional.get("TensorView")) if id]
        values = {id: code.source.definition(id).type for id in (instruction.object, *states)}
        memory_operands = (instruction.memory_access, *instruction.parameters("memory_access"))
        access, element = Instruction("OpLoad", operands=(0, *memory_operands)), matrix.item.element
        decoder, result = optional.get("DecodeFunc"), instruction.type or code.u32

        def body(memory: Memory, old: int, *given: int) -> int:
            typed = [(self.types[values[id]], value) for id, value in zip(states, given, strict=True)]
            addressing = Addressing(code, matrix.columns, typed, clips=self.clips)
            move = partial(self._load, decoder) if instruction.type else self._store
            return move(matrix, memory, addressing, old)

        def in_buffer(places: list[Location], *rest: int) -> int:
            return body(_InBuffer(self.buffers, places[0], element, access), *rest)

        if storage_class(code, instruction.pointer) != "Workgroup":
            place = self.buffers.locate(instruction, instruction.pointer)
            return self.buffers.call((instruction.op, access, decoder), result, [place], values, in_buffer)
        pointee = pointee_of(code.values, instruction.pointer)
        array = PointedArray(code, instruction, pointee)
        if not array.levels or code.source.definition(array.origin.base).op != "OpVariable" or not element_of(pointee):
            raise cannot_lower(instruction, "has a pointer that does not lead straight into a shared array of numbers")
        # The helper makes the access chain anew, from its indexes that are no constants.
        declared = {each.id for each in code.source.preamble}
        indexes = {id: code.source.definition(id).type for id in array.origin.indexes if id not in declared}

        def enter(first: int, *parameters: int) -> int:
            inner, names = copy(array), dict(zip(indexes, parameters, strict=False))
            inner.first = first
            inner.origin = array.origin._replace(operands=tuple(names.get(id, id) for id in array.origin.operands))
            return body(
                ArrayElements(instruction, inner, element, element_access(access, None)), *parameters[len(indexes) :]
            )

        return code.call(instruction, result, [(array.first, code.u32), *indexes.items(), *values.items()], enter)

    def _load(self, decoder: int | None, matrix: Matrix, memory: Memory, addressing: Addressing, old: int) -> int:
        code = self.code
        found = LocalArray(code, matrix.id, matrix.item.id, old if addressing.clip else 0)

        def element(index: int, row: int, column: int) -> None:
            linear, is_kept = addressing.in_clip(row, column)
            with only_if(code, is_kept):
                at, has_border = addressing.address(linear, clamps=True), addressing.clamp == "Constant"
                value = Local(code, matrix.item.id)
                if has_border:
                    value.store(code.resize(addressing.layout["clamp"][0], U32, matrix.item.element))
                with only_if(code, at.is_inside if has_border else None):
                    if decoder and isinstance(memory, _InBuffer):
                        value.store(
                            self.decoders.decode(decoder, memory.place, at.position, at.blocks, at.within_blocks)
                        )
                    else:
                        value.store(memory.load(at.position))
                found[index] = value.load()

        self.block_of(matrix).visit(code, element, 1 if decoder else UNROLL // 2)
        return found.load()

    def _store(self, matrix: Matrix, memory: Memory, addressing: Addressing, value: int) -> int:
        code, elements = self.code, LocalArray(self.code, matrix.id, matrix.item.id, value)

        def element(index: int, row: int, column: int) -> None:
            linear, is_kept = addressing.in_clip(row, column)
            at = addressing.address(linear, clamps=False)
            with only_if(code, is_kept), only_if(code, None if addressing.clamp == "Undefined" else at.is_inside):
                memory.store(at.position, elements[index])

        self.block_of(matrix).visit(code, element, unroll=1)
        return code.constant(0)
