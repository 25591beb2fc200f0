"""The .npy and raw files of a hand-written trace."""

import io
import math
import tokenize
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy

from tracetool.elements import BY_NUMPY_NAME, ElementType
from tracetool.errors import TraceError
from tracetool.lazy_dataclass import dataclass
from tracetool.trace.bundle import Bundle
from tracetool.trace.containers import container_of
from tracetool.trace.data import Bytes, Data, chunk_slices, digest

_LONGEST_HEADER = 16384


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    type: ElementType
    start: int


class File(Data):
    """A raw file as it is, or an array as little-endian values in row-major order."""

    def __init__(self, bundle: Bundle, name: str, is_raw: bool = False) -> None:
        """With `is_raw`, the file is taken as it is, whatever it looks like."""
        self._bundle = bundle
        self.name = name
        # NumPy would read as much as a header claims before it refuses a long one.
        start, self.size = bundle.start(name, _LONGEST_HEADER)
        is_array = not is_raw and start.startswith(npy.MAGIC_PREFIX)
        if not (is_raw or is_array) and (kind := container_of(name, start)):
            raise TraceError(
                f"{name} is {kind}; save the values with `numpy.save`, or list them under `values`. "
                "If the shader is to get this file's own bytes, add `raw: true`"
            )
        self._header: _Header | None = None
        self.type: ElementType | None = None
        self.shape: tuple[int, ...] | None = None
        if is_array or (name.lower().endswith(".npy") and not is_raw):
            try:
                self._header = header = _parse_header(_header_bytes(start))
            except TraceError as error:
                raise TraceError(f"{name} {error}") from None
            self.type, self.shape = header.type, header.shape
            self.size -= header.start
            if self.size != (wanted := math.prod(header.shape) * self.type.size):
                raise TraceError(f"{name} has {self.size:,} bytes of data, but its header promises {wanted:,}")

    def __getstate__(self) -> dict[str, Any]:
        self._bundle.share(self.name)
        return vars(self)

    def read_into(self, out: Bytes) -> None:
        for part, content in zip(chunk_slices(self.size), self._chunks(0, self.size), strict=True):
            out[part].data[:] = content
        if header := self._header:
            values = out.view(f"u{header.dtype.itemsize}")
            if header.dtype.byteorder == ">":
                values.byteswap(inplace=True)
            if header.fortran_order:
                values[:] = values.reshape(header.shape, order="F").ravel()

    def read_range(self, start: int, stop: int) -> Bytes:
        if not self._is_in_order:
            return super().read_range(start, stop)
        return np.frombuffer(b"".join(self._chunks(start, stop - start)), np.uint8)

    def chunk_digests(self) -> list[bytes]:
        return list(map(digest, self._chunks(0, self.size))) if self._is_in_order else super().chunk_digests()

    @property
    def _is_in_order(self) -> bool:
        return not (self._header and (self._header.fortran_order or self._header.dtype.byteorder == ">"))

    def _chunks(self, start: int, size: int) -> Iterator[bytes]:
        sizes = (part.stop - part.start for part in chunk_slices(size))
        return self._bundle.parts(self.name, start + (self._header.start if self._header else 0), sizes)


def _header_bytes(start: bytes) -> bytes:
    """The magic string and version take 8 bytes. The length of the rest follows: 2 bytes in version 1, and then 4."""
    end = 10 if start[6:7] == b"\x01" else 12
    return start[: end + int.from_bytes(start[8:end], "little")]


@lru_cache(maxsize=256)
def _parse_header(content: bytes) -> _Header:
    """The arrays of a long trace have few different headers. A message goes on from the file's name."""
    file = io.BytesIO(content)
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(file)
        if min(shape, default=0) < 0 or len(shape) > 32:
            raise ValueError(f"its shape is {shape}")
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        cause = str(error).partition("\n")[0]  # The rest advises trusting the file.
        raise TraceError(f"is not a NumPy file that can be read: {cause}") from None
    return _Header(shape, fortran_order, dtype, _element_type(dtype), file.tell())


def _element_type(dtype: np.dtype[Any]) -> ElementType:
    if dtype.hasobject:
        raise TraceError("holds pickled Python objects, which are never loaded; save an array of numbers")
    # numpy.save writes the types of ml_dtypes as opaque bytes.
    numpy_name = f"uint{8 * dtype.itemsize}" if dtype.kind == "V" and not dtype.names else dtype.name
    if numpy_name not in BY_NUMPY_NAME:
        raise TraceError(f"holds {dtype}, which is no element type; save its bytes with `array.tofile`")
    return BY_NUMPY_NAME[numpy_name]
