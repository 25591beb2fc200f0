import subprocess

import pytest

from support import glsl_kernel
from tracetool import toolchain
from tracetool.spirv.module import Module
from tracetool.spirv.scrub import scrub, scrub_source, scrub_text

SHADER = """#version 450
#extension GL_GOOGLE_include_directive : require
#include "part.glsl"
layout(binding = 0) buffer B { float x[]; };
void main() { x[0] = twice(x[1]) /x[2]/x[3]; }
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ann/src/a.comp", "a.comp"),
        ("/home/ann lee/my work/a.comp", "a.comp"),
        ("/home/ann", "..."),
        ("/home/ann.lee", "..."),
        (r"C:\Users\Ann Lee\a.hlsl", "a.hlsl"),
        (r"\\server\share\a.hlsl", "a.hlsl"),
        ("../../ann/a.comp", "a.comp"),
        ("~ann/a.comp", "a.comp"),
        ("file:///home/ann/a.comp", "a.comp"),
        ('x\n#line 1 "/home/ann lee/a.glsl"\ny', 'x\n#line 1 "a.glsl"\ny'),
        ("dxc -I/home/ann/include -Fo /tmp/out/a.spv", "dxc -I... -Fo a.spv"),
        ("shaders/a.comp", "a.comp"),
        ("my clients/x/k.comp", "k.comp"),
        (r"my clients\x\k.comp", "k.comp"),
        (r"open D:\Work Files\x\m.bin", "open m.bin"),
        (r"open D:\Work Files\x\my model.bin now", "open my model.bin now"),
        (r"in D:\Work Files", "in ..."),
        (r"C:\Program Files (x86)\Ann's, Inc\OneDrive - Acme\a.dll and D:\b c\d.dll", "a.dll and d.dll"),
        (r"load \\file server\big share\m.gguf", "load m.gguf"),
        ("load /My Disk/ann lee/v1.2 final/m.gguf: done", "load m.gguf: done"),
        ("load: Büro Müller/m.safetensors", "load: m.safetensors"),
        ("read 'my clients/x/m.bin' twice", "read 'm.bin' twice"),
        ("../src/a b/nir.c:12: f: Assertion", "nir.c:12: f: Assertion"),
        ("layer 3/attention/q·k", "layer 3/attention/q·k"),
        ("blk.0/attn_q.weight", "blk.0/attn_q.weight"),
        ("step 1/2.5", "step 1/2.5"),
        ("y = a/b/c + (d)/e/f / g; // one/two", "y = a/b/c + (d)/e/f / g; // one/two"),
        ("// see https://example.org/a/b", "// see https://example.org/a/b"),
    ],
)
def test_paths_in_text(text, expected):
    assert scrub_text(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('#line 1 "my clients/x/k.comp"', '#line 1 "k.comp"'),
        ('# line 1 "my clients\\\\x\\\\k"', '# line 1 "k"'),
        ("#include <my clients/k.glsl>", "#include <k.glsl>"),
        ("y = a/v.xy; // my clients/x/k.comp", "y = a/v.xy; // k.comp"),
        ("/* from:\n  my clients\\k.comp */ y = a/v.x;", "/* from:\n  k.comp */ y = a/v.x;"),
        ("y = c ? a /b + c/d : e/v.x; // https://a.org/b/c.html", None),
    ],
)
def test_paths_in_source_go_and_divisions_stay(text, expected):
    assert scrub_source(text) == (expected or text)


def test_a_file_named_by_a_line_directive_loses_its_folders():
    source = '#version 450\n#extension GL_GOOGLE_cpp_style_line_directive : require\n#line 1 "my clients/x/k"\n'
    module = glsl_kernel(source + "void main() {}").shader.module
    assert b"clients" in module.to_bytes() and b"clients" not in scrub(module).to_bytes()


@pytest.mark.parametrize(("debug", "padding"), [("-g", 0), ("-g", 300_000), ("-gVS", 0)])
def test_a_compiled_shader_loses_its_folder_and_stays_valid(tmp_path, debug, padding):
    (tmp_path / "main.comp").write_text(SHADER + "// words\n" * (padding // 9) + f"// from {tmp_path}/old.comp\n")
    (tmp_path / "part.glsl").write_text("float twice(float value) { return 2 * value; }\n")
    binary = tmp_path / "main.spv"
    command = [toolchain.program("glslang"), "-V", debug, tmp_path / "main.comp", "-o", binary]
    subprocess.run(command, check=True, capture_output=True)
    module = Module.parse(binary.read_bytes())
    assert tmp_path.name.encode() in module.to_bytes()

    clean = scrub(module)
    binary.write_bytes(clean.to_bytes())
    assert tmp_path.name.encode() not in clean.to_bytes() and b"part.glsl" in clean.to_bytes()
    assert clean.instructions[len(clean.preamble) :] == module.instructions[len(module.preamble) :]
    subprocess.run([toolchain.program("spirv-val"), binary], check=True)


def test_a_shader_without_paths_is_left_alone():
    module = glsl_kernel("#version 450\nvoid main() {}").shader.module
    assert scrub(module) is module
