"""The .npy and raw files of a hand-written trace."""

import io
import math
import tokenize
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from tracetool.elements import BY_NUMPY_NAME, ElementType
from tracetool.errors import TraceError
from tracetool.trace.bundle import Bundle
from tracetool.trace.data import Bytes, Data, chunk_slices

_LONGEST_HEADER = 16384


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    start: int


class File(Data):
    """A raw file as it is, or an array as little-endian values in row-major order."""

    def __init__(self, bundle: Bundle, name: str) -> None:
        self._bundle = bundle
        self.name = name
        self.size = bundle.size(name)
        self._header: _Header | None = None
        self.type: ElementType | None = None
        self.shape: tuple[int, ...] | None = None
        if name.lower().endswith(".npy"):
            with bundle.open(name) as file:
                # NumPy would read as much as a header claims before it refuses a long one.
                self._header = header = _read_header(io.BytesIO(file.read(_LONGEST_HEADER)), name)
            self.type = _element_type(header.dtype, name)
            self.shape = header.shape
            self.size -= header.start
            if self.size != (wanted := math.prod(header.shape) * self.type.size):
                raise TraceError(f"{name} has {self.size:,} bytes of data, but its header promises {wanted:,}")

    def read_into(self, out: Bytes) -> None:
        header = self._header
        with self._bundle.open(self.name) as file:
            file.read(header.start if header else 0)
            for part in chunk_slices(self.size):
                out[part] = np.frombuffer(file.read(part.stop - part.start), np.uint8)
        if header:
            values = out.view(f"u{header.dtype.itemsize}")
            if header.dtype.byteorder == ">":
                values.byteswap(inplace=True)
            if header.fortran_order:
                values[:] = values.reshape(header.shape, order="F").ravel()


def _read_header(file: IO[bytes], name: str) -> _Header:
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(file)
        if min(shape, default=0) < 0 or len(shape) > 32:
            raise ValueError(f"its shape is {shape}")
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        cause = str(error).partition("\n")[0]  # The rest advises trusting the file.
        raise TraceError(f"{name} is not a NumPy file that can be read: {cause}") from None
    return _Header(shape, fortran_order, dtype, file.tell())


def _element_type(dtype: np.dtype[Any], name: str) -> ElementType:
    if dtype.hasobject:
        raise TraceError(f"{name} holds pickled Python objects, which are never loaded; save an array of numbers")
    # numpy.save writes the types of ml_dtypes as opaque bytes.
    numpy_name = f"uint{8 * dtype.itemsize}" if dtype.kind == "V" and not dtype.names else dtype.name
    if numpy_name not in BY_NUMPY_NAME:
        raise TraceError(f"{name} holds {dtype}, which is no element type; save its bytes with `array.tofile`")
    return BY_NUMPY_NAME[numpy_name]
