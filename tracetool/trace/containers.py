"""Recognises files that wrap their values, which must never be taken for the bytes of a buffer."""

import re
from pathlib import PurePosixPath

# What it is, the endings of its name, and the pattern of its first bytes.
_CONTAINERS: tuple[tuple[str, str, bytes | None], ...] = (
    ("a Git LFS pointer, not the data itself", "", rb"version https://git-lfs"),
    ("a NumPy archive", ".npz", rb"PK\x03\x04.{26}[\w ./-]+\.npy"),
    ("a PyTorch file", ".pt .pth .ckpt", rb"PK\x03\x04.{26}[\w ./-]+\.pkl|\x80\x02\x8a\x0a\x6c\xfc\x9c\x46"),
    ("a spreadsheet", ".xlsx .xls .ods", None),
    ("a zip archive", ".zip", rb"PK\x03\x04"),
    ("an archive", ".tar .7z .rar", rb".{257}ustar|7z\xbc\xaf\x27\x1c|Rar!\x1a\x07"),
    ("compressed with gzip", ".gz .gzip .tgz", rb"\x1f\x8b\x08[\x00-\x1f].{4}[\x00\x02\x04]"),
    ("compressed with Zstandard", ".zst .zstd", rb"\x28\xb5\x2f\xfd"),
    ("compressed", ".bz2 .xz .lzma .lz4 .br .z .zlib", rb"BZh[1-9]1AY&SY|\xfd7zXZ\x00|\x04\x22\x4d\x18"),
    ("a safetensors file", ".safetensors", rb'.{4}\x00{4}\{"'),
    ("a GGUF file", ".gguf .ggml", rb"GGUF"),
    ("a model", ".onnx .pb .tflite", None),
    ("a Python pickle", ".pkl .pickle .joblib", rb"\x80[\x04\x05]\x95.{4}\x00{4}|\x80[\x02\x03]cnumpy"),
    ("an HDF5 or NetCDF file", ".h5 .hdf5 .nc", rb"\x89HDF\r\n"),
    ("a MATLAB file", ".mat", rb"MATLAB \d"),
    ("a table", ".parquet .arrow .feather", rb"PAR1\x15|ARROW1"),
    ("an image", ".png .jpg .jpeg .bmp .gif .tif .tiff .exr .ppm .pgm .pfm .ktx .ktx2 .dds", rb"\x89PNG\r\n"),
    ("a sound", ".wav .flac", rb"RIFF.{4}WAVE"),
    ("text", ".csv .tsv .txt .text .json .jsonl .yaml .yml .toml .xml .mtx .hex .b64 .log .md", None),
)

_NUMBER = rb"(?:[-+]?(?:0x[0-9a-f]++|(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|nan|inf))"
_GAP = rb"[][,; \t\r\n]"
_NUMBERS = re.compile(rb"%s*+(?:%s%s++){3,}+[-+.\w]*" % (_GAP, _NUMBER, _GAP), re.IGNORECASE)
_LINES = re.compile(rb"(?:[ -~\t\r]*+\n)++[ -~\t\r]*")
_RAW_ENDINGS = (".bin", ".raw")


def container_of(name: str, start: bytes) -> str | None:
    """What the file is, as the end of a sentence. None for raw bytes. `start` is its first few KiB."""
    ending = PurePosixPath(name.lower()).suffix
    for kind, endings, _ in _CONTAINERS:
        if ending in endings.split():
            return kind
    for kind, _, magic in _CONTAINERS:
        if magic and re.match(magic, start, re.DOTALL):
            return kind
    # Bytes of u8 or fp8 may all be printable by chance, so a name that says `raw` yields only to a list of numbers.
    text = start.removeprefix(b"\xef\xbb\xbf")
    return "text" if _NUMBERS.fullmatch(text) or (ending not in _RAW_ENDINGS and _LINES.fullmatch(text)) else None
