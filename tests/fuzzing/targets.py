"""Each parser as a function of bytes that says "read" or "refused" and raises nothing, and inputs to start from."""

import shutil
import socket
import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import cache
from unittest import mock

from apps import own
from support import ROOT, gemm
from tracetool import Kernel, Shader, Trace, TracetoolError, info, open_trace, write_trace
from tracetool.capture import protocol
from tracetool.capture.connection import Connection
from tracetool.capture.launcher import capture
from tracetool.capture.recording import Recording
from tracetool.capture.settings import CaptureOptions
from tracetool.spirv.reflect import spec_constants
from tracetool.spirv.scrub import scrub
from tracetool.trace.writer import TraceWriter

_SMALL = 1 << 22
_gemm = cache(gemm)


def _read_all(path):
    with suppress(TracetoolError):
        trace = open_trace(path)
        info(trace)
        for dispatch in trace.dispatches[:4]:
            for buffer in dispatch.buffers:
                if dispatch.memories[buffer.memory].size < _SMALL:
                    dispatch.array_of(buffer, before=True)
                    dispatch.array_of(buffer)
        return "read"
    return "refused"


def _folder(scratch):
    """The hand-written sample with SPIR-V in place of its GLSL, and the files of a written trace beside it."""
    folder = scratch / "trace"
    if not folder.exists():
        write_trace(Trace((gemm(),) * 6, "text", ("note",)), folder)
        shutil.move(folder / "trace.yaml", folder / "written.yaml")
        shutil.copytree(ROOT / "traces/tile", folder, dirs_exist_ok=True)
        (folder / "tile.spv").write_bytes(open_trace(folder).dispatches[0].kernel.shader.code)
        (folder / "tile.comp").unlink()
        (folder / "trace.yaml").write_text((folder / "trace.yaml").read_text().replace("tile.comp", "tile.spv"))
    return folder


def manifest(data, scratch):
    (_folder(scratch) / "other.yaml").write_bytes(data)
    return _read_all(_folder(scratch) / "other.yaml")


def manifest_seeds(scratch):
    typed, written = ((_folder(scratch) / name).read_bytes() for name in ("trace.yaml", "written.yaml"))
    shared = b"    memory: [&m {type: e4m3, values: [1, .nan, 'bits:0x7f'], address: 0x100}, {<<: *m, address: 9}]\n"
    return [typed, written, typed + b"      - {binding: 3, memory: 0, offset: 1, shape: [2], type: u8}\n" + shared]


def array(data, scratch):
    (_folder(scratch) / "a.npy").write_bytes(data)
    return _read_all(_folder(scratch))


def array_seeds(scratch):
    content = (ROOT / "traces/tile/a.npy").read_bytes()
    return [content, content.replace(b"<f2", b">f2").replace(b"False", b"True ")]


def archive(data, scratch):
    (scratch / "trace.zip").write_bytes(data)
    return _read_all(scratch / "trace.zip")


def archive_seeds(scratch):
    write_trace(Trace((gemm(8, 8, 8),)), scratch / "written.zip", force=True)
    with zipfile.ZipFile(scratch / "typed.zip", "w") as typed:
        for name in ("trace.yaml", "tile.spv", "a.npy", "b.npy", "d.npy"):
            typed.write(_folder(scratch) / name, f"é/{name}")
    return [(scratch / name).read_bytes() for name in ("written.zip", "typed.zip")]


def spirv(data, scratch):
    with suppress(TracetoolError):
        shader = Shader(data)
        spec_constants(shader.module)
        scrub(shader.module)
        dispatch = replace(_gemm(), kernel=Kernel(shader))
        info(Trace((dispatch,)))
        return "read"
    return "refused"


def spirv_seeds(scratch):
    return [gemm().kernel.shader.code, *(path.read_bytes() for path in sorted(ROOT.glob("traces/*/*/shaders/*.spv")))]


def stream(data, scratch):
    ours, theirs = socket.socketpair()
    with theirs, TraceWriter(scratch / "stream") as writer:
        theirs.sendall(data[:65536])
        theirs.shutdown(socket.SHUT_WR)
        recording = Recording(writer, CaptureOptions(all=True))
        Connection(ours, recording, lambda: "the application ended").serve()
        recording.threads.shutdown()
        if writer.count:
            open_trace(writer.staging)  # whatever the stream said, what was kept must open
        writer.discard()
    return "read" if writer.count and not recording.notes else "refused"


def stream_seeds(scratch):
    """What the layer really sends, for one of our test applications."""
    streams, read = {}, protocol._read

    def listen(stream, size):
        content = read(stream, size)
        streams[stream] = streams.get(stream, b"") + content
        return content

    with mock.patch.object(protocol, "_read", listen):
        command = own.command("descriptors.overlapping_ranges", "descriptors.arrays")
        capture(command, scratch / "captured", CaptureOptions(all=True), device="lavapipe", force=True)
    return [max(streams.values(), key=len)]


TARGETS = {
    "manifest": (manifest, manifest_seeds),
    "array": (array, array_seeds),
    "archive": (archive, archive_seeds),
    "spirv": (spirv, spirv_seeds),
    "stream": (stream, stream_seeds),
}
