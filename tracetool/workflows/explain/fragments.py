"""Asks a device which invocation holds which element of a shader's matrices."""

import numpy as np

from tracetool.devices.base import Device, RunOptions
from tracetool.reference import Array, DeviceLayout
from tracetool.spirv import grammar, types
from tracetool.trace.data import InMemory, Zeros
from tracetool.trace.model import Dispatch
from tracetool.workflows.explain.instrumenting import BufferAdder, row_words, with_buffers
from tracetool.workflows.explain.tape import Tape

_DIGITS, _BASE = 4, 32
"""An element's number is spelled in digits that are ordinary numbers of every type, 8-bit floats included."""
_PLACES = _BASE ** np.arange(_DIGITS)[:, None]


class _Asker(BufferAdder):
    """Before the shader's own code, which may decide the layout: loads known matrices, and stores their fragments."""

    def __init__(self, dispatch: Dispatch, tape: Tape, matrices: list[types.CooperativeMatrix]) -> None:
        assert dispatch.kernel
        super().__init__(dispatch, dispatch.kernel.shader.module, tape.batch.subgroup_size)
        self._lengths = {each: tape.matrix_length(each) for each in matrices}
        self.width = sum(_DIGITS * each + 1 for each in self._lengths.values())

    def prologue(self) -> None:
        known, seen = self.add_buffer(self.u32, 4), self.add_buffer(self.u32, 4)
        layout = self.constant(grammar.value_of("CooperativeMatrixLayout", "RowMajorKHR"))
        words, start = list[int](), 0
        for matrix, length in self._lengths.items():
            for _ in range(_DIGITS):
                pointer, stride = self.item(known, self.u32, self.constant(start)), self.constant(row_words(matrix))
                loaded = self.emit("OpCooperativeMatrixLoadKHR", matrix.id, pointer, layout, stride)
                words += (self.words_of(each, matrix.item)[0] for each in self.split(loaded, matrix.item.id, length))
                start += matrix.rows * row_words(matrix)
            words.append(self.emit("OpCooperativeMatrixLengthKHR", self.u32, matrix.id))
        first = self.with_constant("OpIMul", self.built_in("LocalInvocationIndex"), self.width)
        for place, word in enumerate(words):
            self.emit("OpStore", 0, self.item(seen, self.u32, self.with_constant("OpIAdd", first, place)), word)


def device_layout(tape: Tape, dispatch: Dispatch, device: Device, run: RunOptions) -> DeviceLayout | None:
    """For the matrices whose elements the shader indexes. None if the reference cannot do as the device does."""
    indexed = (indexed_matrix(tape, position) for position in tape.dependences.block_of)
    matrices = list({DeviceLayout.key(each): each for each in indexed if each}.values())
    if not matrices:
        return DeviceLayout({})
    if any(each.item.element.bits > 32 or each.use is None for each in matrices):
        return None
    asker = _Asker(dispatch, tape, matrices)
    contents = [InMemory(np.concatenate([_known(each) for each in matrices])), Zeros(4 * tape.lanes * asker.width)]
    execution = device.run(with_buffers(dispatch, asker.run(), contents, asker.slot), run)
    if execution.status != "ok":
        return None
    seen = execution.outputs[len(dispatch.memories) + 1].read().view(np.uint32).reshape(tape.lanes, -1).astype(np.int64)
    found = {}
    for matrix in matrices:
        length, holders = tape.matrix_length(matrix), tape.holders(matrix)
        digits, lengths, seen = np.split(seen, [_DIGITS * length, _DIGITS * length + 1], axis=1)
        elements = ((digits[:holders].reshape(holders, _DIGITS, -1) - _lowest(matrix)) * _PLACES).sum(axis=1)
        every = np.arange(matrix.rows * matrix.columns)
        if (lengths[:holders] != length).any() or not np.array_equal(np.sort(elements, axis=None), every):
            return None
        found[DeviceLayout.key(matrix)] = elements
    return DeviceLayout(found)


def indexed_matrix(tape: Tape, position: int) -> types.CooperativeMatrix | None:
    """The type of the matrix in whose fragment an instruction picks an element."""
    each = tape.module.instructions[position]
    if each.op in ("OpAccessChain", "OpInBoundsAccessChain"):
        pointer = tape.types.type_of(each.base)
        type = tape.types.type(pointer.pointee) if isinstance(pointer, types.Pointer) and pointer.pointee else pointer
    elif each.op in ("OpCompositeExtract", "OpCompositeInsert"):
        type = tape.types.type_of(each.composite)
    else:
        return None
    for index in each.indexes:
        if isinstance(type, types.Struct):
            type = type.members[tape.types.integer(index) if "Chain" in each.op else index].type
        elif isinstance(type, types.Sequential):
            type = type.item
        elif isinstance(type, types.CooperativeMatrix):
            return type
    return None


def _lowest(matrix: types.CooperativeMatrix) -> int:
    return _BASE << matrix.item.element.bits - 8


def _known(matrix: types.CooperativeMatrix) -> Array:
    """The bytes of one matrix for each digit."""
    element, numbers = matrix.item.element, np.arange(matrix.rows * matrix.columns)
    known = np.zeros((_DIGITS, matrix.rows, row_words(matrix) * 4 // element.size), element.raw_dtype)
    known[..., : matrix.columns] = _lowest(matrix) + (numbers // _PLACES % _BASE).reshape(_DIGITS, matrix.rows, -1)
    return known.reshape(-1).view(np.uint8)
