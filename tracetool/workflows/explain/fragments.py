"""Asks a device which invocation holds which element of a shader's matrices."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tracetool.devices.base import Device, RunOptions
from tracetool.reference import Array, DeviceLayout
from tracetool.spirv import grammar, types
from tracetool.spirv.module import Module
from tracetool.spirv.slicing import backward_slice
from tracetool.spirv.specialize import Specialized
from tracetool.trace.data import InMemory, Zeros
from tracetool.trace.model import Dispatch
from tracetool.workflows.explain.instrumenting import BufferAdder, row_words, with_buffers
from tracetool.workflows.explain.tape import dependences_of

Matrix = types.CooperativeMatrix


class _Asker(BufferAdder):
    """Before the shader's own code: loads known matrices, and stores their fragments."""

    def __init__(self, dispatch: Dispatch, module: Module, size: int, lengths: Mapping[Matrix, int]) -> None:
        super().__init__(dispatch, module, size)
        self._lengths = lengths
        self.width = sum(len(_places(matrix)) * length + 1 for matrix, length in lengths.items())

    def prologue(self) -> None:
        known, seen = self.add_buffer(self.u32, 4), self.add_buffer(self.u32, 4)
        layout = self.constant(grammar.value_of("CooperativeMatrixLayout", "RowMajorKHR"))
        words, start = list[int](), 0
        for matrix, length in self._lengths.items():
            for _ in _places(matrix):
                pointer, stride = self.item(known, self.u32, self.constant(start)), self.constant(row_words(matrix))
                loaded = self.emit("OpCooperativeMatrixLoadKHR", matrix.id, pointer, layout, stride)
                words += (self.words_of(each, matrix.item)[0] for each in self.split(loaded, matrix.item.id, length))
                start += matrix.rows * row_words(matrix)
            words.append(self.emit("OpCooperativeMatrixLengthKHR", self.u32, matrix.id))
        first = self.with_constant("OpIMul", self.built_in("LocalInvocationIndex"), self.width)
        for place, word in enumerate(words):
            self.emit("OpStore", 0, self.item(seen, self.u32, self.with_constant("OpIAdd", first, place)), word)


def device_layout(
    dispatch: Dispatch, subgroup_size: int, device: Device, run: RunOptions, *, with_code: bool
) -> DeviceLayout | None:
    """The device's layout of the matrices whose elements the shader indexes. None if the reference cannot copy it.

    `with_code` keeps the shader's own code, which may decide the layout, and takes far longer to compile.
    """
    assert dispatch.kernel
    dependences, lanes = dependences_of(dispatch), math.prod(dispatch.kernel.reflection.workgroup_size)

    def holders(matrix: Matrix) -> int:
        return subgroup_size if matrix.scope == "subgroup" else lanes

    def length_of(matrix: Matrix) -> int:
        return -(-matrix.rows * matrix.columns // holders(matrix))

    known = Specialized(dependences.module, dict(dispatch.kernel.specialization), length_of)
    indexed = (known.indexed_matrix(dependences.module.instructions[each]) for each in dependences.block_of)
    matrices = list({DeviceLayout.key(each): each for each in indexed if each}.values())
    if not matrices:
        return DeviceLayout({})
    if lanes % subgroup_size or any(each.item.element.bits > 32 or each.use is None for each in matrices):
        return None
    module = dependences.module if with_code else backward_slice(dependences, [])
    asker = _Asker(dispatch, module, subgroup_size, {each: length_of(each) for each in matrices})
    contents = [InMemory(np.concatenate([_known(each) for each in matrices])), Zeros(4 * lanes * asker.width)]
    first = dispatch if with_code else replace(dispatch, base_group=(0, 0, 0), groups=(1, 1, 1))
    execution = device.run(with_buffers(first, asker.run(), contents, asker.slot), run)
    if execution.status != "ok":
        return None
    seen = execution.outputs[len(dispatch.memories) + 1].read().view(np.uint32).reshape(lanes, -1).astype(np.int64)
    found = {}
    for matrix in matrices:
        length, count, places = length_of(matrix), holders(matrix), _places(matrix)
        digits, lengths, seen = np.split(seen, [len(places) * length, len(places) * length + 1], axis=1)
        elements = ((digits[:count].reshape(count, len(places), -1) - _lowest(matrix)) * places).sum(axis=1)
        every = np.arange(matrix.rows * matrix.columns)
        if (lengths[:count] != length).any() or not np.array_equal(np.sort(elements, axis=None), every):
            return None
        found[DeviceLayout.key(matrix)] = elements
    return DeviceLayout(found)


def _lowest(matrix: Matrix) -> int:
    """An element's number is spelled in digits. Bits from here to twice this are ordinary numbers of every type."""
    return 1 << matrix.item.element.bits - 3


def _places(matrix: Matrix) -> Array:
    """What each digit counts, as a column."""
    count = max(-(-(matrix.rows * matrix.columns - 1).bit_length() // (matrix.item.element.bits - 3)), 1)
    return np.asarray(_lowest(matrix) ** np.arange(count)[:, None])


def _known(matrix: Matrix) -> Array:
    """The bytes of one matrix for each digit."""
    element, places, lowest = matrix.item.element, _places(matrix), _lowest(matrix)
    digits = np.arange(matrix.rows * matrix.columns) // places % lowest
    known = np.zeros((len(places), matrix.rows, row_words(matrix) * 4 // element.size), element.raw_dtype)
    known[..., : matrix.columns] = lowest + digits.reshape(len(places), matrix.rows, -1)
    return known.reshape(-1).view(np.uint8)
