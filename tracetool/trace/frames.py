"""Compresses a chunk into a frame, and back.

A whole chunk of floats is first split into four planes, one for each byte of a word. Exponents then get an entropy code
of their own, and planes of noise or of zeros cost no time.
"""

import struct
import threading
from array import array
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import zstandard

from tracetool.trace.data import CHUNK_SIZE, DIGEST_SIZE, Bytes, chunk_slices, digest

_PLANES = b"P"
"""Precedes the Zstandard frame of a chunk that was split."""
_SPLICE = struct.Struct(f"<c{DIGEST_SIZE}s{DIGEST_SIZE}sI")
SPLICE_SIZE = _SPLICE.size
_SHIFTS = np.arange(0, 32, 8, dtype=np.uint32)
_WEIGHTS = 1 << _SHIFTS
# Of the top bytes of 256 words, about 160 differ in noise such as quantized weights, and about 50 in 16-bit floats.
_SAMPLE = slice(3, None, CHUNK_SIZE // 256 + 4)
_FEW_VALUES = 100

# Until it has freed a larger block, glibc maps the memory for each frame anew, and the page faults cost more than the
# compression does. This one is never touched.
bytes(16 * CHUNK_SIZE)


class Splice(NamedTuple):
    """Stands in for a frame: a whole chunk that starts at `offset` of one stored chunk, and goes on in another."""

    first: bytes
    second: bytes
    offset: int

    def frame(self) -> bytes:
        return _SPLICE.pack(b"S", *self)

    @staticmethod
    def of(frame: bytes | memoryview) -> "Splice | None":
        return Splice(*_SPLICE.unpack(frame)[1:]) if len(frame) == SPLICE_SIZE and frame[:1] == b"S" else None


class _Codecs(threading.local):
    def __init__(self) -> None:
        # Numeric data gains from entropy coding, which every level has, and little from the higher levels' searches.
        self.plain = zstandard.ZstdCompressor(level=1)
        # A window of one plane makes each a block, with its own code. A small table still finds repeated rows, and
        # spends less time on the chance matches among exponents.
        parameters = zstandard.ZstdCompressionParameters.from_level(1, window_log=16, hash_log=7, min_match=7)
        self.by_plane = zstandard.ZstdCompressor(compression_params=parameters)
        self.decompressor = zstandard.ZstdDecompressor()
        self.planes = np.empty((4, CHUNK_SIZE // 4), np.uint8)


_codecs = _Codecs()


class Frames(NamedTuple):
    content: bytes | memoryview
    """Back to back."""
    sizes: list[int]

    @staticmethod
    def of(frames: Sequence[bytes | memoryview]) -> "Frames":
        return Frames(b"".join(frames), list(map(len, frames)))


class Coder:
    """Hashes and compresses several chunks at a time, in the calling thread."""

    def digests(self, contents: Sequence[Bytes | bytes]) -> list[bytes]:
        return list(map(digest, contents))

    def frames(self, contents: Sequence[Bytes | bytes]) -> Frames:
        return Frames.of(list(map(compress, contents)))


HERE = Coder()


def compress(content: Bytes | bytes) -> bytes:
    chunk = np.frombuffer(content, np.uint8)
    if chunk.size != CHUNK_SIZE or len(set(chunk[_SAMPLE].tobytes())) > _FEW_VALUES:
        return _codecs.plain.compress(chunk.data)
    planes = _codecs.planes
    # Narrowing words that start at each of the four bytes is NumPy's quickest way. The last ones would overrun.
    np.copyto(planes[:, :-1], np.ndarray((4, CHUNK_SIZE // 4 - 1), "<u4", chunk, strides=(1, 4)), casting="unsafe")
    planes[:, -1] = chunk[-4:]
    return _PLANES + _codecs.by_plane.compress(planes.data)


def decompress(frame: bytes | memoryview, size: int, out: Bytes | None = None) -> Bytes:
    """Fills `out` if that is given. Raises ValueError, with words that follow the chunk's name."""
    is_split = size == CHUNK_SIZE and frame[:1] == _PLANES
    packed = memoryview(frame)[len(_PLANES) if is_split else 0 :]
    try:
        # The size is checked first, since the decompressor allocates what the frame claims.
        if zstandard.frame_content_size(packed) != size:
            raise ValueError(f"does not hold the {size:,} bytes that trace.yaml gives it")
        if out is None and not is_split:
            return np.frombuffer(_codecs.decompressor.decompress(packed, allow_extra_data=False), np.uint8)
        out = np.empty(size, np.uint8) if out is None else out
        if _codecs.decompressor.stream_reader(packed).readinto((_codecs.planes if is_split else out).data) != size:
            raise zstandard.ZstdError
    except zstandard.ZstdError:
        raise ValueError("is damaged or cut short") from None
    if is_split:
        np.einsum("pw,p->w", _codecs.planes, _WEIGHTS, out=out.view("<u4"))
    return out


def decompress_all(frames: Sequence[memoryview], out: Bytes) -> bool:
    """Fills `out` with chunks, of which only the last may be short. False if they have to be taken one by one.

    It gives up the GIL a few times in all. In a virtual machine, each hand-over can cost as much as a chunk does.
    """
    if "multi_decompress_to_buffer" not in zstandard.backend_features:  # Not with the system's libzstd.
        return False
    sizes = [part.stop - part.start for part in chunk_slices(out.size)]
    splits = [size == CHUNK_SIZE and frame[:1] == _PLANES for frame, size in zip(frames, sizes, strict=True)]
    packed = [frame[len(_PLANES) :] if is_split else frame for frame, is_split in zip(frames, splits, strict=True)]
    try:
        decompressor: Any = _codecs.decompressor  # Its stubs know too few of the kinds of buffer.
        chunks = decompressor.multi_decompress_to_buffer(packed, array("Q", sizes).tobytes())
    except (zstandard.ZstdError, ValueError):
        return False
    contents = [np.frombuffer(chunks[number], np.uint8) for number in range(len(sizes))]
    # Chunks that lie back to back, as most do, are seen as one array.
    origins = (each.__array_interface__["data"][0] - number * CHUNK_SIZE for number, each in enumerate(contents))
    start = 0
    for (is_split, _), run in groupby(zip(zip(splits, origins, strict=True), contents, strict=True), itemgetter(0)):
        first, *others = (content for _, content in run)
        size = first.size + sum(each.size for each in others)
        joined, part = np.lib.stride_tricks.as_strided(first, (size,)), out[start : start + size]
        if is_split:
            words = part.view("<u4").reshape(-1, CHUNK_SIZE // 4)
            np.einsum("cpw,p->cw", joined.reshape(-1, 4, CHUNK_SIZE // 4), _WEIGHTS, out=words)
        else:
            part[:] = joined
        start += size
    return True
