"""A file that wraps its values is read as those values, or refused by name. It is never taken as raw bytes."""

import bz2
import gzip
import io
import json
import lzma
import pickle

import numpy as np
import pytest
import zstandard

from tracetool import TraceError, open_trace

VALUES = np.arange(64, dtype=np.float16)


def saved(save, **options):
    file = io.BytesIO()
    save(file, VALUES, **options)
    return file.getvalue()


HEADER = b'{"a":{"dtype":"F16","shape":[64],"data_offsets":[0,128]}}'
CONTAINERS = {
    "a.npz": (saved(np.savez), "a NumPy archive"),
    "a.npy.gz": (gzip.compress(saved(np.save)), "compressed with gzip"),
    "a.bin.zst": (zstandard.compress(VALUES.tobytes()), "compressed with Zstandard"),
    "a.xz": (lzma.compress(VALUES.tobytes()), "compressed"),
    "a.bz2": (bz2.compress(VALUES.tobytes()), "compressed"),
    "a.CSV": (b"\xef\xbb\xbf" + saved(np.savetxt, delimiter=",", newline="\r\n"), "text"),
    "a.txt": (saved(np.savetxt), "text"),
    "a.json": (json.dumps(VALUES.tolist()).encode(), "text"),
    "a.pkl": (pickle.dumps(VALUES), "a Python pickle"),
    "a.safetensors": (len(HEADER).to_bytes(8, "little") + HEADER + VALUES.tobytes(), "a safetensors file"),
    "a.gguf": (b"GGUF\x03\0\0\0" + bytes(120), "a GGUF file"),
}


def opened(tile, name, content, keys="", replacing="a.npy"):
    (tile / name).write_bytes(content)
    (tile / "trace.yaml").write_text((tile / "trace.yaml").read_text().replace(replacing, name + keys))
    return open_trace(tile).dispatches[0]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("renamed", [None, "a.bin", "a", "b.npy"])
def test_it_is_refused_under_any_name(tile, container, renamed):
    content, kind = CONTAINERS[container]
    with pytest.raises(TraceError, match=f":11: {renamed or container} is {kind};"):
        opened(tile, renamed or container, content)


def test_also_as_expected_and_by_its_name_alone(tile):
    with pytest.raises(TraceError, match=r":13: d\.pt is a PyTorch file"):
        opened(tile, "d.pt", bytes(256), replacing="d.npy")


def test_a_renamed_array_is_read_as_its_values(tile):
    assert opened(tile, "a.bin", saved(np.save)).array(0, before=True).tolist() == VALUES.tolist()


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("a.f16", VALUES.tobytes(), ""),
        ("a.bin", b"08<0\n8@8" * 16, ""),
        ("a.dat", b"0" * 128, ""),
        ("a.gz", CONTAINERS["a.npy.gz"][0], ", raw: true"),
    ],
)
def test_raw_bytes_stay_raw(tile, name, content, keys):
    assert opened(tile, name, content, keys).memories[0].before.read().tobytes() == content
