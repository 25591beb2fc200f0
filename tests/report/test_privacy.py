"""A canary is planted in every text of a trace, and looked for in every byte that is published."""

import dataclasses
import re
import subprocess
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import zstandard

import device_cases
from report.cases import Miscompiling, reads_too_far, uses_maximum, with_wrong_tile
from support import gemm, tracetool
from tracetool import toolchain
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction, encode_string
from tracetool.spirv.builder import Builder
from tracetool.trace.build import build_dispatch
from tracetool.trace.data import InMemory
from tracetool.trace.model import DeviceProperties, Kernel, Recorder, Shader, Trace
from tracetool.trace.reader import open_trace
from tracetool.trace.writer import write_trace
from tracetool.workflows.check import check
from tracetool.workflows.export import export
from tracetool.workflows.minimize import MinimizeOptions
from tracetool.workflows.privacy import public_dispatch, public_failure
from tracetool.workflows.report import report

PROPERTIES = DeviceProperties(limits={"canary_limit": 1, "maxBoundDescriptorSets": 8}, features=frozenset({"canary"}))
RECORDER = Recorder(r"Some GPU at D:\canary folder\gpu.dll", "/opt/canary builds/driver.so", properties=PROPERTIES)
MESSAGE = "died of SIGABRT: canary prompt; /canary src/nir.c:12: canary: Assertion `n > 0' failed; TOKEN=canary"
SOURCE = """#version 450
#extension GL_GOOGLE_cpp_style_line_directive : require
#extension GL_EXT_debug_printf : require
#line 10 "my canary clients/x/k.comp"
layout(binding = 0) buffer CanaryBlock { float canary_member[]; }; // canary comment
shared float canary_shared[4];
float canary_function(uint canary_index) { return canary_shared[canary_index]; }
void main() {
    debugPrintfEXT("canary format");
    for (uint i = 0; i < 4; i++) if (i < 9) canary_shared[i] = 1;
    canary_member[0] = canary_function(gl_WorkGroupID.x + 4);
}
"""


def with_canaries(dispatch):
    module = dispatch.kernel.shader.module
    [entry] = module.declared("OpEntryPoint")
    builder = Builder(module, lambda each: each is not entry)
    for name in ("canary_entry", "canary_other_entry"):
        builder.add(entry._replace(operands=(*entry.operands[:2], *encode_string(name), *entry.interface)))
    target, text = next(module.declared("OpVariable")).id, encode_string("canary")
    builder.add(Instruction("OpString", id=builder.new_id(), operands=text))
    builder.add(Instruction("OpSourceExtension", operands=text))
    builder.add(Instruction("OpModuleProcessed", operands=text))
    builder.add(Instruction("OpName", operands=(target, *text)))
    builder.add(
        Instruction("OpDecorateString", operands=(target, grammar.value_of("Decoration", "UserSemantic"), *text))
    )
    shader = Shader(builder.build(module.instructions[len(module.preamble) :]).to_bytes())
    kernel = replace(dispatch.kernel, shader=shader, entry="canary_entry")
    return replace(dispatch, kernel=kernel, name="canary", recorder=dispatch.recorder and RECORDER)


def stored_among_others(dispatch, folder):
    others = with_canaries(gemm()), replace(with_canaries(gemm()), unsupported="canary reason")
    write_trace(Trace((*others, with_canaries(dispatch)), "canary", ("canary note",)), folder / "canary.zip")
    return open_trace(folder / "canary.zip")


def everything_in(path):
    """The names and bytes of all files, and what they hold once unzipped and decompressed."""
    parts = []
    for file in filter(lambda each: each.is_file(), [path, *path.rglob("*")]):
        parts += [file.name.encode(), file.read_bytes()]
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                parts += map(archive.read, archive.namelist())
    frames = [part[at.start() :] for part in parts for at in re.finditer(re.escape(zstandard.FRAME_HEADER), part)]
    return b"\n".join([*parts, *(zstandard.ZstdDecompressor().decompressobj().decompress(frame) for frame in frames)])


def canaries_in(path):
    return re.findall(rb"(?i).{0,30}canary.{0,30}", everything_in(path))


def compiled(folder, debug):
    (folder / "canary.comp").write_text(SOURCE)
    command = [toolchain.program("glslang"), "-V", "--target-env", "vulkan1.3", debug, "canary.comp", "-o", "a.spv"]
    subprocess.run(command, check=True, capture_output=True, cwd=folder)
    return build_dispatch(Kernel(Shader((folder / "a.spv").read_bytes())), (1, 1, 1), [np.zeros(1, np.float32)])


def test_the_search_finds_canaries_in_texts_shaders_and_compressed_buffers(tmp_path):
    dispatch = build_dispatch(reads_too_far().kernel, (1, 1, 1), [np.frombuffer(b"canary!!" * 999, np.uint32)] * 2)
    stored_among_others(dispatch, tmp_path)
    content = everything_in(tmp_path / "canary.zip")
    assert all(each in content for each in (b"canary note", b"canary_entry", b"canary!!" * 999))


@pytest.mark.parametrize("source", ["recording", "device", "crash", "shader", "none"])
def test_no_canary_is_in_a_report(source, tmp_path, lavapipe):
    dispatch, verdict = {
        "recording": lambda: (with_wrong_tile(), "mismatch"),
        "device": lambda: (uses_maximum(), "mismatch"),
        "crash": lambda: (replace(gemm().with_recording({}, RECORDER), failure=MESSAGE), "crash"),
        "shader": lambda: (reads_too_far(), "inconclusive"),
        "none": lambda: (gemm().with_recording(gemm().recording, RECORDER), "unsupported"),
    }[source]()
    device = Miscompiling(lavapipe) if source == "device" else None
    trace = stored_among_others(dispatch, tmp_path)
    written = report(trace, tmp_path / "report", device, options=MinimizeOptions(keep_shader=True))
    assert (written.verdict, written.index) == (verdict, None if source == "none" else 2)
    assert canaries_in(tmp_path / "report") == []
    if source == "crash":
        kept = "the driver crashed: SIGABRT; nir.c:12; Assertion `n > 0'"
        assert open_trace(tmp_path / "report/trace.zip").dispatches[0].failure == kept
        assert kept in " ".join(written.data)


@pytest.mark.parametrize("debug", ["-g", "-gVS"])
def test_of_debug_information_only_lines_and_file_names_are_published(debug, tmp_path):
    written = report(stored_among_others(compiled(tmp_path, debug), tmp_path), tmp_path / "report")
    assert canaries_in(tmp_path / "report") == []
    assert "It has line numbers, and the names of their files: k.comp." in written.data
    [finding] = check(open_trace(tmp_path / "report/trace.zip")).dispatches[0].findings
    assert (finding.kind, finding.instruction.file, finding.instruction.line) == ("out-of-bounds", "k.comp", 12)


def test_no_canary_is_in_a_minimized_trace_or_a_reproducer(tmp_path):
    trace = stored_among_others(with_wrong_tile(), tmp_path)
    assert tracetool("minimize", trace.name, "-o", tmp_path / "out/small", "--device", "reference").returncode == 0
    for format in ("c", "amber"):
        export(trace, tmp_path / "out" / format, format=format, dispatches=[0, 2])
    assert canaries_in(tmp_path / "out") == []


def test_a_field_that_the_model_gains_is_left_out():
    def extended(value):
        later = dataclasses.make_dataclass("Later", [("later", str, "canary")], bases=(type(value),), frozen=True)
        return later(**{each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init})

    dispatch = gemm()
    dispatch = replace(
        extended(dispatch),
        kernel=extended(dispatch.kernel),
        memories=tuple(extended(replace(each, allocation=7654321)) for each in dispatch.memories),
        buffers=tuple(extended(replace(each, resource=7654321)) for each in dispatch.buffers),
        recorder=extended(replace(RECORDER, properties=extended(PROPERTIES))),
    )
    public = public_dispatch(dispatch)
    assert "canary" not in repr(public) and "7654321" not in repr(public)
    assert public.recorder.properties.limits == {"maxBoundDescriptorSets": 8}


def reads_the_process():
    """Reads 4 KiB from just past its 64-byte buffer, through a device address."""
    kernel = device_cases.kernel("""
        layout(buffer_reference) readonly buffer Words { uint words[]; };
        layout(push_constant) uniform P { Words source; };
        layout(binding = 0) buffer B { uint b[]; };
        void main() { b[I] = source.words[16 + I]; }""")
    arrays = [np.zeros(1024, np.uint32), np.ones(16, np.uint32)]
    dispatch = build_dispatch(kernel, (1024, 1, 1), arrays, push_constants=(1 << 32).to_bytes(8, "little"))
    memories = (dispatch.memories[0], replace(dispatch.memories[1], address=1 << 32))
    return replace(dispatch, memories=memories, buffers=dispatch.buffers[:1])


class Leaking(Miscompiling):
    """A real device, in whose process canaries lie behind every buffer."""

    def run_all(self, dispatches, options):
        for dispatch in dispatches:
            yield replace(self.device.run(dispatch, options), outputs=leaked(dispatch))


def leaked(dispatch):
    return {0: InMemory(np.resize(np.frombuffer(b"canary!!", np.uint8), dispatch.memories[0].size))}


@pytest.mark.parametrize("where", ["device", "recording", "both"])
def test_no_output_of_a_read_outside_the_dispatchs_memory_is_stored(where, tmp_path, lavapipe):
    dispatch = reads_the_process()
    zeros = {0: dispatch.memories[0].before}
    trace = Trace((dispatch.with_recording(zeros if where == "device" else leaked(dispatch), Recorder("Some GPU")),))
    written = report(trace, tmp_path / "out/report", None if where == "recording" else Leaking(lavapipe))
    export(trace, tmp_path / "out/program")
    assert canaries_in(tmp_path / "out") == []
    small = open_trace(tmp_path / "out/report/trace.zip")
    assert small.dispatches[0].recording == {} and any("No output is stored" in line for line in written.data)
    assert [each.kind for each in check(small).dispatches[0].findings] == ["out-of-bounds"]
    page = (tmp_path / "out/report/report.html").read_text("utf-8")
    assert "<b>out-of-bounds</b>" in page and "<figure" not in page


def test_a_crash_on_windows_keeps_its_status_and_its_assertion():
    assertion = r"Assertion failed: f(a, b) > 0, file C:\Users\canary\mesa\nir.c, line 12"
    public = public_failure("crash", f"the driver's process died of STATUS_STACK_BUFFER_OVERRUN: canary; {assertion}")
    assert public == "the driver crashed: STATUS_STACK_BUFFER_OVERRUN; nir.c:12; Assertion `f(a, b) > 0'"
    assert public_failure("crash", public) == public
