"""Traces that are wrong: each is refused with its cause, and with its line where it has one."""

import os
import zipfile

import numpy as np
import pytest
import zstandard

from support import gemm, glsl_kernel
from systems import linux_only, make_link
from tracetool import Dispatch, Memory, Trace, TraceError, open_trace, write_trace
from tracetool.spirv import binary
from tracetool.trace import glsl
from tracetool.trace.data import InMemory

BOMB = "x-0: &a0 [1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


def refusal(path):
    with pytest.raises(TraceError) as caught:
        for dispatch in open_trace(path).dispatches:
            for memory in dispatch.memories:
                memory.before.read()
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size: 256", "size: 960", ":13: binding 2 has 960 bytes, but d.npy has 256"),
        ("groups:", "grups:", ":9: `grups` is not a key here; did you mean `groups`?"),
        ("expected:", "expect:", ":13: `expect` is not a key here; did you mean `expected`?"),
        ("subgroup_size: 8", "name: again", ":8: the key `name` is repeated"),
        ("    groups: [1, 1, 1]\n", "", ":4: the key `groups` is missing"),
        ("[1, 1, 1]", "[1, -1, 1]", ":9: `groups`: expected `int` >= 0"),
        ("[1, 1, 1]", "[1, 1, 1", "this is not valid YAML"),
        ("    shader", "\tshader", "indent with spaces"),
        ("format: 1", "format:\xa01", "no-break space"),
        ("format: 1", "```yaml\nformat: 1", "remove the ``` lines"),
        ("format: 1", "format: 3", ":1: the trace has format 3, and this tracetool reads 2; upgrade it"),
        ("format: 1", BOMB + "format: 1", "values and aliases pass the limit"),
        ("name: tile", "name: !!python/object/apply:os.getpid []", ":4: YAML tags are not allowed"),
        ("name: tile", "name: " + "[" * 99 + "]" * 99, ":4: nesting passes the limit"),
        ("a.npy", "../a.npy", ":11: ../a.npy lies outside the trace"),
        ("a.npy", "/a.npy", ":11: /a.npy lies outside the trace"),
        ("a.npy", "c.npy", ":11: the trace has no file c.npy"),
        ("a.npy", "a.npy, type: f32", ":11: a.npy holds f16, but the buffer is f32"),
        ("a.npy", "a.npy, type: f17", ":11: 'f17' is not a type"),
        ("data: a.npy", "values: [70000]", ":11: 70000 does not fit in f16"),
        ("data: a.npy", "type: u8, values: [1.5]", ":11: 1.5 is not a whole number"),
        ("data: a.npy", "size: 0x7fffffffffffff", ":11: `size`: expected `int` <="),
        ("data: a.npy", "type: f16", ":11: binding 0 needs `data`, `values` or `size`"),
        ("binding: 1", "binding: 0", ":12: binding 0 is given twice"),
        ("binding: 1", "binding: 7", ":10: the shader uses set 0 binding 1, which is not given"),
        ("{0: 8}", "{3: 8}", ":6: the shader has no specialization constant 3; it has 0"),
        ("{0: 8}", "{0: -8}", ":6: -8 does not fit in u32"),
        ("[0.5]", "[]", ":7: the shader has 4 bytes of push constants, but 0 are given"),
        ("tile.comp", "a.npy", ":5: "),
        ("name: tile", "entry: start", "main"),
        ("name: tile", "unsupported: ''", ":4: `unsupported`: expected `text` of length >= 1"),
        ("[0.5]", f"[1{'0' * 350}]", "does not fit in f32"),
        ("data: a.npy", "type: u8, values: [1, 256, 2]", ":11: 256 does not fit in u8"),
    ],
)
def test_a_wrong_manifest(tile, old, new, message):
    (tile / "trace.yaml").write_text((tile / "trace.yaml").read_text().replace(old, new), "utf-8")
    assert message in refusal(tile)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((8, 8)), "a.npy holds f64, but the shader uses f16"),
        (np.array([{}]), "pickled Python objects"),
        (np.zeros(4, complex), "complex128, which is no element type"),
    ],
)
def test_a_wrong_array(tile, array, message):
    np.save(tile / "a.npy", array)
    assert message in refusal(tile)


def test_an_array_that_is_cut_short(tile):
    os.truncate(tile / "a.npy", 200)
    assert "a.npy has 72 bytes of data, but its header promises 128" in refusal(tile)


def test_a_link_that_leads_outside(tile, tmp_path):
    (tile / "a.npy").rename(tmp_path / "a.npy")
    make_link(tile / "a.npy", tmp_path / "a.npy")
    assert "leads outside the trace" in refusal(tile)


@linux_only("a pipe in a folder")
def test_a_pipe_is_not_waited_for(tile):
    (tile / "a.npy").unlink()
    os.mkfifo(tile / "a.npy")
    assert "not a regular file" in refusal(tile)


@pytest.mark.parametrize("include", ['#include "{}"', '#/**/include "{}"', '#inc\\\nlude "{}"', '#include \\\n"{}"'])
def test_glsl_cannot_include_from_outside(tile, tmp_path, include):
    (tmp_path / "outside.glsl").write_text("#error it was read\n")
    lines = "#version 450\n#extension GL_GOOGLE_include_directive : require\n" + include.format(
        tmp_path / "outside.glsl"
    )
    (tile / "tile.comp").write_text(lines + "\nvoid main() {}\n")
    assert "it was read" not in refusal(tile)


def test_a_glsl_error_has_its_line(tile):
    (tile / "tile.comp").write_text("/* one\ntwo */\n#version 450\nvoid main() { x = 1; }\n")
    assert "tile.comp:4: 'x' : undeclared identifier" in refusal(tile)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda pack: pack[:-3], "damaged or cut short"),
        (lambda pack: zstandard.compress(bytes(len(zstandard.decompress(pack)))), "was altered"),
        (lambda pack: zstandard.compress(bytes(1 << 24)), "does not hold the"),
    ],
)
def test_a_damaged_blob(tmp_path, damage, message):
    memory = Memory(InMemory(bytes(range(256))))
    write_trace(Trace((Dispatch(None, (1, 1, 1), (memory,), unsupported="no shader"),)), tmp_path / "t")
    pack = tmp_path / "t/blobs/0.pack"
    pack.write_bytes(damage(pack.read_bytes()))
    with pytest.raises(TraceError, match=message):
        open_trace(tmp_path / "t").dispatches[0].memories[0].before.read()


def test_a_zip_that_is_cut_short(tmp_path):
    write_trace(Trace((gemm(),)), tmp_path / "t.zip")
    os.truncate(tmp_path / "t.zip", 1000)
    assert "a whole zip file" in refusal(tmp_path / "t.zip")


def test_a_manifest_that_unpacks_without_measure(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("trace.yaml", b" " * (20 << 20))
    assert "over the limit of 500 times its size" in refusal(tmp_path / "t.zip")


@pytest.mark.parametrize(
    ("anchor", "item", "count", "message"),
    [
        ("a" * 1_000_000, "{name: *it}", 300, "pass the limit of 256 MiB"),
        ("{name: " + "a" * 1_000_000 + "}", "*it", 300, "pass the limit of 256 MiB"),
        ("{shader: tile.comp, groups: [0]}", "*it", 500_001, "the limit is 500,000"),
        ("{shader: tile.comp, groups: [0]}", "{<<: *it, defines: {N: NUMBER}}", 257, "257 variants of GLSL"),
    ],
    ids=["text", "text in a mapping", "dispatches", "defines"],
)
def test_a_small_manifest_that_asks_for_much(tile, anchor, item, count, message):
    items = ", ".join(item.replace("NUMBER", str(number)) for number in range(count))
    (tile / "trace.yaml").write_text(f"x-it: &it {anchor}\nformat: 1\ndispatches: [{items}]\n")
    assert message in refusal(tile)


def test_an_array_whose_header_has_no_measure(tile):
    (tile / "a.npy").write_bytes(b"\x93NUMPY\x02\x00" + (1 << 31).to_bytes(4, "little"))
    os.truncate(tile / "a.npy", 1 << 31)
    assert "a.npy is not a NumPy file that can be read" in refusal(tile)


def test_glsl_with_comments_that_never_end(tile):
    (tile / "tile.comp").write_text("#version 450\nvoid main() {" + "/* " * 300_000)
    assert "tile.comp does not compile" in refusal(tile)


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        ("OpAccessChain", lambda each: [each._replace(operands=(*each.operands, 9999))], "uses %9999 and does not"),
        ("OpReturn", lambda each: [], "ends without a branch or a return"),
        ("OpLabel", lambda each: [], "has no block"),
        ("OpFunctionEnd", lambda each: [], "has no end"),
    ],
)
def test_malformed_spirv_never_reaches_a_driver(tmp_path, op, change, message):
    kernel = glsl_kernel("#version 450\nlayout(binding = 0) buffer D { float d; };\nvoid main() { d = 1; }")
    header, instructions = binary.decode(kernel.shader.code)
    changed = [new for each in instructions for new in (change(each) if each.op == op else [each])]
    (tmp_path / "a.spv").write_bytes(binary.encode(header, changed))
    (tmp_path / "trace.yaml").write_text("format: 1\ndispatches: [{shader: a.spv, groups: [0]}]")
    assert message in refusal(tmp_path)


def test_a_link_in_a_zip(tile, tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        for file in tile.iterdir():
            entry = zipfile.ZipInfo(file.name)
            entry.external_attr = (0o120777 if file.name == "a.npy" else 0o100644) << 16
            archive.writestr(entry, str(file) if file.name == "a.npy" else file.read_bytes())
    assert "a.npy is a link" in refusal(tmp_path / "t.zip")


def test_macros_that_expand_without_measure(tile, monkeypatch):
    monkeypatch.setattr(glsl, "COMPILE_MEMORY", 300 << 20)
    macros = "".join(f"#define A{n + 1} {', '.join([f'A{n}'] * 8)}\n" for n in range(12))
    (tile / "tile.comp").write_text(f"#version 450\n#define A0 1\n{macros}int x[] = {{A12}};\nvoid main() {{}}\n")
    assert "tile.comp did not compile within 300 MiB" in refusal(tile)
