"""The model to a bundle."""

import errno
import os
import re
import zipfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import yaml

from tracetool import output
from tracetool.spirv.reflect import spec_constants
from tracetool.trace import blobs, limits
from tracetool.trace.bundle import MANIFEST
from tracetool.trace.data import Data, Zeros
from tracetool.trace.model import Buffer, Dispatch, Kernel, Memory, Recorder, Trace
from tracetool.trace.schema import FORMAT
from tracetool.trace.target import check_trace_target
from tracetool.trace.validity import check_dispatch
from tracetool.trace.values import constant_value

# Given back at the end, so that a full disk still leaves room for the notes and a zip's directory.
_RESERVE = "reserve"
_RESERVE_SIZE = 2 << 20
_RESERVE_NODES = 1000
_USES_BEFORE_ALIAS = 4
_COUNTED_VALUES = 50_000
# People read short traces, and the start of long ones. After this many, a dispatch may borrow from an earlier one.
_SPELLED_OUT = 500


def write_trace(trace: Trace, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write a zip if the name ends in .zip, else a folder."""
    with TraceWriter(path, force, trace.description) as writer:
        for dispatch in trace.dispatches:
            writer.add(dispatch)
        for note in trace.notes:
            writer.note(note)


class TraceWriter:
    """Writes into a folder beside the target, which is a valid trace after every `add`.

    `close` moves it into place. As a context manager it closes on success, and discards on an exception.
    """

    def __init__(self, path: str | os.PathLike[str], force: bool = False, description: str = "") -> None:
        self._path, self._force = check_trace_target(path, force), force
        self.staging = output.staging_path(self._path)
        (self.staging / "shaders").mkdir(parents=True)
        self._blobs = blobs.BlobStore(self.staging)
        self.store, self.store_chunk, self.join = self._blobs.store, self._blobs.store_chunk, self._blobs.join
        self._manifest = (self.staging / MANIFEST).open("wb", buffering=0)
        self._length = self._shader_bytes = self.count = 0
        self._expanded_length = self._nodes = 0
        self._shaders: set[str] = set()
        self._anchors: dict[str, str] = {}
        self._uses: Counter[str] = Counter()
        self._notes: list[str] = []
        try:
            (self.staging / _RESERVE).write_bytes(bytes(_RESERVE_SIZE))
            self._append(f"format: {FORMAT}\n" + f"description: {_text(description)}\n" * bool(description))
        except OSError:
            self.discard()
            raise

    @property
    def stored_size(self) -> int:
        return self._blobs.stored_size + self._shader_bytes + self._length

    def add(self, dispatch: Dispatch) -> None:
        check_dispatch(dispatch)
        anchors = len(self._anchors)
        try:
            text = "dispatches:\n" * (self.count == 0) + "  - " + "\n    ".join(self._lines(dispatch)) + "\n"
            self._measure(text)
            self._check_limits()
            self._append(text)
        except BaseException:
            while len(self._anchors) > anchors:
                self._anchors.popitem()
            raise
        self.count += 1

    def note(self, text: str) -> None:
        self._notes.append(text)

    def close(self) -> None:
        if self._manifest.closed:
            return
        (self.staging / _RESERVE).unlink()
        notes = "".join(f"  - {_text(note)}\n" for note in self._notes)
        self._append("dispatches: []\n" * (self.count == 0) + f"notes:\n{notes}" * bool(notes))
        self._manifest.close()
        if self._path.suffix.lower() == ".zip":
            self.staging = _zip(self.staging, output.staging_path(self._path))
        check_trace_target(self._path, self._force)
        output.move_into_place(self.staging, self._path)

    def discard(self) -> None:
        if not self._manifest.closed:
            self._manifest.close()
            output.remove(self.staging)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.discard()

    def _measure(self, text: str) -> None:
        """As the reader will, or more: a colon stands for a key and its value, and the other signs for an item."""
        self._expanded_length += len(text.encode())
        self._nodes += 2 * text.count(":") + text.count(", ") + text.count("[") + text.count("- ")

    def _check_limits(self) -> None:
        """Like a full disk, this leaves what was added before as a trace that can be read."""
        if (
            self.count >= limits.DISPATCHES
            or self._expanded_length + _RESERVE_SIZE > limits.MANIFEST_SIZE
            or self._nodes + _RESERVE_NODES > limits.MANIFEST_NODES
            or self._shader_bytes > limits.SHADERS_SIZE
        ):
            raise OSError(errno.EFBIG, f"a trace has room for only {self.count:,} of these dispatches", str(self._path))

    def _append(self, text: str) -> None:
        """All of it, or on a full disk none of it."""
        content = text.encode()
        try:
            written = 0
            while written < len(content):
                written += self._manifest.write(content[written:])
        except BaseException:
            self._manifest.seek(self._length)
            self._manifest.truncate()
            raise
        self._length += len(content)

    def _lines(self, dispatch: Dispatch) -> list[str]:
        name = [f"name: {_text(dispatch.name)}"] if dispatch.name else []
        return name + (self._spelled_out if self.count < _SPELLED_OUT else self._borrowing)(dispatch)

    def _state(self, dispatch: Dispatch) -> dict[str, object]:
        keys = self._kernel(dispatch.kernel) if dispatch.kernel else {}
        if pushed := dispatch.push_constants:
            words = np.frombuffer(pushed + bytes(-len(pushed) % 4), np.uint32).tolist()
            keys["push_constants"] = self._shared("pushed", _flow({"type": "u32", "values": words}))
        keys["groups"] = [int(count) for count in dispatch.groups]
        keys["base_group"] = any(dispatch.base_group) and [int(count) for count in dispatch.base_group]
        keys["recorded_on"] = dispatch.recorder and self._shared("device", _recorder(dispatch.recorder))
        keys["unsupported"] = dispatch.unsupported is not None and _text(dispatch.unsupported or "no reason is known")
        keys["failure"] = dispatch.failure is not None and _text(dispatch.failure)
        return {key: value for key, value in keys.items() if value}

    def _spelled_out(self, dispatch: Dispatch) -> list[str]:
        """A memory that is exactly one buffer is written with that buffer, as a person would."""
        users = Counter(buffer.memory for buffer in dispatch.buffers)
        own = {
            b.memory for b in dispatch.buffers if users[b.memory] == 1 and b.size == dispatch.memories[b.memory].size
        }
        listed = {index: place for place, index in enumerate(sorted(set(range(len(dispatch.memories))) - own))}
        buffers = [
            _descriptor(each) | self._memory(dispatch.memories[each.memory])
            if each.memory in own
            else _range(dispatch, each, listed[each.memory])
            for each in dispatch.buffers
        ]
        memories = [self._memory(dispatch.memories[index]) for index in listed]
        return [*_block(self._state(dispatch)), *_list("memory", memories), *_list("buffers", buffers)]

    def _borrowing(self, dispatch: Dispatch) -> list[str]:
        """All but the memories' content is likely to be that of an earlier dispatch."""
        keys = self._state(dispatch)
        ranges = ", ".join(_flow(_range(dispatch, each, each.memory)) for each in dispatch.buffers)
        keys["buffers"] = self._shared("buffers", f"[{ranges}]")
        spelled_out = _flow(keys)
        if (state := self._shared("state", spelled_out)) != spelled_out:
            keys = {"<<": state}
        return [*_block(keys), *_list("memory", [self._memory(each) for each in dispatch.memories])]

    def _kernel(self, kernel: Kernel) -> dict[str, object]:
        file = kernel.shader.stored_name
        if file not in self._shaders:
            self._shader_bytes += (self.staging / file).write_bytes(kernel.shader.code)
            self._shaders.add(file)
        constants = _constants(kernel)
        return {
            "shader": file,
            "entry": kernel.entry != "main" and _text(kernel.entry),
            "specialization": constants and self._shared("constants", constants),
            "subgroup_size": kernel.subgroup_size,
            "full_subgroups": kernel.full_subgroups and "true",
            "robust": kernel.robust and f"[{', '.join(sorted(kernel.robust))}]",
        }

    def _memory(self, memory: Memory) -> dict[str, object]:
        return {
            "size": memory.size,
            "address": memory.address and hex(memory.address),
            "data": None if isinstance(memory.before, Zeros) or not memory.size else self._blob(memory.before),
            "expected": memory.after and self._blob(memory.after),
            "optimal": self._shared("optimal", _optimal(memory)) if memory.optimal else None,
        }

    def _blob(self, data: Data) -> str:
        return f"{blobs.FOLDER}/{self._blobs.adopt(data).key}"

    def _shared(self, kind: str, value: str) -> str:
        """In a long trace, a value that keeps coming back becomes an alias: it is far quicker to parse."""
        if value in self._anchors:
            self._measure(f"&{self._anchors[value]} {value}")
            return f"*{self._anchors[value]}"
        if len(self._uses) > _COUNTED_VALUES:
            self._uses.clear()
        self._uses[value] += 1
        if self._uses[value] < _USES_BEFORE_ALIAS:
            return value
        self._anchors[value] = f"{kind}{len(self._anchors)}"
        return f"&{self._anchors[value]} {value}"


def _descriptor(buffer: Buffer) -> dict[str, object]:
    return {
        "set": buffer.set or None,
        "binding": buffer.binding,
        "element": buffer.element or None,
        "type": buffer.type,
        "shape": list(buffer.shape) if buffer.shape and len(buffer.shape) > 1 else None,
    }


def _range(dispatch: Dispatch, buffer: Buffer, memory: int) -> dict[str, object]:
    size = None if buffer.range.stop == dispatch.memories[buffer.memory].size else buffer.size
    return _descriptor(buffer) | {"memory": memory, "offset": buffer.offset or None, "size": size}


def _optimal(memory: Memory) -> str:
    entries = (_flow({"offset": each.offset, "size": each.size} | vars(each.shape)) for each in memory.optimal)
    return f"[{', '.join(entries)}]"


@lru_cache(maxsize=1024)
def _constants(kernel: Kernel) -> str:
    if not kernel.specialization:
        return ""
    constants = spec_constants(kernel.shader.module)
    values = {id: constant_value(bits, constants[id].type) for id, bits in kernel.specialization}
    return _flow(
        {str(id): _text(value) if isinstance(value, str) else str(value).lower() for id, value in values.items()}
    )


@lru_cache(maxsize=16)
def _recorder(recorder: Recorder) -> str:
    return _flow({key: _text(value) for key, value in asdict(recorder).items() if value})


def _block(keys: Mapping[str, object]) -> list[str]:
    return [f"{key}: {value}" for key, value in keys.items()]


def _list(key: str, items: list[dict[str, object]]) -> list[str]:
    return [f"{key}:", *(f"  - {_flow(each)}" for each in items)] if items else []


def _flow(keys: Mapping[str, object]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in keys.items() if value is not None) + "}"


@lru_cache(maxsize=1024)
def _text(text: str) -> str:
    """As a YAML scalar on one line."""
    if re.fullmatch(r"[A-Za-z_][\w./-]{5,}", text, re.ASCII):  # too long to be a word such as `no`, `null` or `false`
        return text
    clean = text.encode(errors="replace").decode()
    return yaml.dump(clean, Dumper=yaml.CSafeDumper, default_style='"', width=1 << 30, allow_unicode=True).rstrip("\n")


def _zip(folder: Path, target: Path) -> Path:
    """Moves the files one by one, so that it needs little more disk than the folder has."""
    with zipfile.ZipFile(target, "x") as archive:
        for file in [folder / MANIFEST, *sorted(folder.glob("*/*"))]:
            # Without the file's time and owner, which are nobody's business.
            entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            entry.external_attr = 0o100644 << 16
            archive.writestr(
                entry, file.read_bytes(), zipfile.ZIP_STORED if file.suffix == ".zst" else zipfile.ZIP_DEFLATED
            )
            file.unlink()
    output.remove(folder)
    return target
