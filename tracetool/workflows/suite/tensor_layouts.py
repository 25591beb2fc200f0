"""Loads and stores through tensor layouts and views, against NumPy's slicing, padding and reshaping."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from functools import partial
from typing import Literal, get_args

import numpy as np

from tracetool.elements import ELEMENT_TYPES
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv.reflection_model import MatrixType
from tracetool.spirv.types import align
from tracetool.workflows.suite.case import (
    SCOPES,
    CaseData,
    MakeData,
    Random,
    SuiteCase,
    hyphenated,
    matrix_case,
    source,
)
from tracetool.workflows.suite.device_profile import DeviceProfile
from tracetool.workflows.suite.expected import Array, Expected, rounded
from tracetool.workflows.suite.inputs import ordinary_values

Clamp = Literal["undefined", "constant", "edge", "wrap", "reflect"]
"""The clamp modes in SPIR-V's order, by the names that `np.pad` has for them."""
View = Literal["none", "clipped", "transposed"]


@dataclass(frozen=True)
class Tensor:
    height: int
    width: int
    stride: int
    clamp: Clamp = "undefined"
    view: View = "clipped"

    def of(self, flat: Array) -> Array:
        return flat[: self.height * self.stride].reshape(-1, self.stride)[:, : self.width]


@dataclass(frozen=True)
class Slice:
    row: int
    column: int
    height: int
    width: int
    clip_row: int = 0
    clip_column: int = 0
    """Where the slice lies in a matrix that is clipped to it."""

    def __str__(self) -> str:
        return f"[{self.row}:{self.row + self.height}, {self.column}:{self.column + self.width}]"

    def in_padded(self, margin: int) -> tuple[slice, slice]:
        row, column = self.row + margin, self.column + margin
        return np.s_[row : row + self.height, column : column + self.width]

    def in_matrix(self, matrix: Array, view: View) -> Array:
        turned = matrix.T if view == "transposed" else matrix
        return turned[self.clip_row :, self.clip_column :][: self.height, : self.width]


def cases(profile: DeviceProfile) -> Iterator[SuiteCase]:
    for type in (ELEMENT_TYPES[name] for name in ("f16", "f32", "s8")):
        own = [matrix for matrix in profile.matrices if matrix.type == type][:1]
        for matrix in filter(None, [*own, profile.workgroup_matrix(type, 32, 32)]):
            yield from _sliced_cases(matrix, profile.lanes)
            if type.kind == "float" and matrix.rows % 4 == matrix.columns % 4 == 0:
                yield _case(f"tensor-image-{type}", "tensor_image.comp", matrix, profile.lanes, _image)
                for topic, margin in (("tensor-decode", 9), ("tensor-decode-whole-blocks", 12)):
                    yield _case(
                        f"{topic}-{type}", "tensor_decode.comp", matrix, profile.lanes, partial(_blocks, margin)
                    )


def _sliced_cases(matrix: MatrixType, lanes: int) -> Iterator[SuiteCase]:
    rng = np.random.default_rng([matrix.rows, matrix.columns, matrix.type.bits])
    side = max(matrix.rows, matrix.columns)
    kinds: list[tuple[Clamp, View]] = [("undefined", view) for view in get_args(View)]
    kinds += [(clamp, "none") for clamp in get_args(Clamp)[1:]] + [("constant", "clipped")]
    for clamp, view in kinds:
        tensor = Tensor(side + 5, side + 11, side + 14, clamp, view)
        slices = [_any_slice(rng, matrix, tensor) for _ in range(12)]
        topic = hyphenated("tensor", matrix.type, clamp != "undefined" and clamp, view != "none" and view)
        yield tensor_case(topic, matrix, lanes, tensor, slices)


def _any_slice(rng: Random, matrix: MatrixType, tensor: Tensor) -> Slice:
    """A random slice. With a clamp mode it may reach past any edge, or miss the tensor altogether."""
    full = np.array([matrix.rows, matrix.columns])
    span = {"none": full, "transposed": full[::-1], "clipped": rng.integers(1, full + 1)}[tensor.view]
    clip = rng.integers(0, full - span + 1) if tensor.view == "clipped" else np.zeros(2, int)
    reach = np.zeros_like(span) if tensor.clamp == "undefined" else span + 2
    start = rng.integers(-reach, np.array([tensor.height, tensor.width]) - span + reach + 1)
    return Slice(*np.concatenate([start, span, clip]).tolist())


def tensor_case(topic: str, matrix: MatrixType, lanes: int, tensor: Tensor, slices: Sequence[Slice]) -> SuiteCase:
    return _case(topic, "tensor.comp", matrix, lanes, partial(_sliced, tensor, slices))


def _case(topic: str, file: str, matrix: MatrixType, lanes: int, make_data: MakeData) -> SuiteCase:
    return matrix_case(topic, matrix, lanes, source(file, T=matrix.type, SCOPE=SCOPES[matrix.scope]), make_data)


def _sliced(tensor: Tensor, slices: Sequence[Slice], matrix: MatrixType, rng: Random) -> CaseData:
    type, size = matrix.type, align((tensor.height + 1) * tensor.stride, 16)
    whole, dense = ordinary_values(rng, type, size), ordinary_values(rng, type, (matrix.rows, matrix.columns))
    filler = ordinary_values(rng, type, 1).view(type.raw_dtype).astype(np.uint32)
    margin = max(max(abs(each.row), abs(each.column)) + max(each.height, each.width) for each in slices)
    if tensor.clamp in ("undefined", "constant"):
        bits = np.pad(tensor.of(whole).view(type.raw_dtype), margin, constant_values=filler[0])
    else:
        bits = np.pad(tensor.of(whole).view(type.raw_dtype), margin, tensor.clamp)

    start = ordinary_values(rng, type, (len(slices), size))
    loaded, stored = np.stack([dense] * len(slices)), start.copy()
    for index, each in enumerate(slices):
        each.in_matrix(loaded[index], tensor.view)[:] = bits.view(type.dtype)[each.in_padded(margin)]
        # What is stored outside the tensor is dropped.
        padded = np.zeros(bits.shape, type.dtype)
        inner = padded[margin:-margin, margin:-margin]
        inner[:] = tensor.of(stored[index])
        padded[each.in_padded(margin)] = each.in_matrix(dense, tensor.view)
        tensor.of(stored[index])[:] = inner
    buffers: list[Array | Expected] = [
        np.array([astuple(each) for each in slices], np.int32),
        whole,
        dense,
        Expected(loaded, tuple(f"load of {each}" for each in slices)),
        Expected(stored, tuple(f"store to {each}" for each in slices), before=start),
    ]
    modes = {3: get_args(Clamp).index(tensor.clamp), 4: get_args(View).index(tensor.view)}
    pushed = [tensor.height, tensor.width, tensor.stride, size, int(filler[0])]
    return CaseData(buffers, modes, (len(slices), 1, 1), pushed)


def _image(matrix: MatrixType, rng: Random) -> CaseData:
    rows, columns = matrix.rows, matrix.columns
    shape, start = (rows // 2 + 3, 11, columns + 5), (1, 2, 3)
    image, before = ordinary_values(rng, matrix.type, shape), ordinary_values(rng, matrix.type, shape)
    rest = image[start[0] :, start[1] :, start[2] :]
    pixels = rest[: rows // 4, :4, :columns]
    squares = rest[: rows // 2, :8, : columns // 4].reshape(rows // 4, 2, 4, 2, -1).transpose(0, 2, 1, 3, 4)
    found = {"three dimensions": pixels, "space to depth": squares, "strided view": rest[: rows // 4, :8:2, :columns]}
    stored = before.copy()
    stored[start[0] :, start[1] :, start[2] :][: rows // 4, :4, :columns] = pixels
    loaded = Expected(np.stack([each.reshape(rows, columns) for each in found.values()]), (*found,))
    store = Expected(stored, ("store in three dimensions",), before=before)
    return CaseData([image, loaded, store], pushed=[*shape, *start])


def _blocks(margin: int, matrix: MatrixType, rng: Random) -> CaseData:
    """A tensor in blocks of 2×4 that is `margin` columns wider than the matrix. The slice starts inside a block."""
    (height, width), (top, left) = (matrix.rows + 6, matrix.columns + margin), (3, 5)
    down, across = height // 2, align(width, 4) // 4
    scales = rng.choice([0.25, 0.5, -1, 2], (down, across)).astype(np.float32)
    numbers = rng.integers(0, 16, (down, across, 2, 4), np.uint32)
    words = (numbers.reshape(down, across, 8) << 4 * np.arange(8, dtype=np.uint32)).sum(axis=2, dtype=np.uint32)
    row, column = np.indices((down, across))
    decoded = scales[..., None, None] * numbers + (row - 2 * column)[..., None, None]
    whole = decoded.transpose(0, 2, 1, 3).reshape(2 * down, 4 * across)
    expected = rounded(whole[top:, left:][: matrix.rows, : matrix.columns], matrix.type, ("decoded load",))
    return CaseData([np.stack([scales.view(np.uint32), words], -1), expected], pushed=[height, width, top, left])
