import struct

import numpy as np
import pytest

from spirv_tools import compiled, run_tool
from tracetool.errors import UnsupportedError
from tracetool.trace.addresses import pointer_slots, relocate, restore_outputs
from tracetool.trace.data import InMemory, Zeros
from tracetool.trace.model import Buffer, Dispatch, Kernel, Memory, Shader

A, B, C = 0x7_0000_1000, 0x7_0000_2000, 0x9_0000_3000
MOVED = {0: 0x1_0000_0000, 1: 0x2_0000_0100, 2: 0x3_0000_0200}
FLOATS = "layout(buffer_reference, buffer_reference_align = 4) buffer F { float v[]; };\n"


def quads(*values):
    return struct.pack(f"<{len(values)}Q", *values)


@pytest.fixture(params=["plain", "optimized"])
def make(request):
    """Memories of 64 bytes at A, B and C. The first is binding 0 too."""

    def build(source, pushed=b"", contents=(), specialization=()):
        code = compiled(FLOATS + source)
        code = run_tool("spirv-opt", code, "-O") if request.param == "optimized" else code
        data = [InMemory(each.ljust(64, b"\0")) for each in contents] + [Zeros(64)] * 3
        memories = tuple(Memory(each, address=address) for each, address in zip(data, (A, B, C), strict=False))
        kernel = Kernel(Shader(code), specialization=specialization)
        return Dispatch(kernel, (1, 1, 1), memories, (Buffer(0, 0, 0, 0, 64),), pushed)

    return build


@pytest.mark.parametrize(
    ("member", "body"),
    [
        ("F p", "p.v[n] = 1;"),
        ("uint64_t p", "F(p + 4 * uint64_t(n)).v[0] = 1;"),
        ("uint64_t p", "uint64_t a = offset; a += p; F(a & ~3ul).v[0] = 1;"),
        ("uint64_t p", "uint64_t a = p; for (uint i = 0; i < n; i++) { F(a).v[0] = 1; a += offset; }"),
        ("uvec2 p", "F(p).v[0] = 1;"),
        ("uvec2 p", "uint c; uint low = uaddCarry(p.x, n, c); F(uvec2(low, p.y + c)).v[0] = 1;"),
        ("uint low; uint high", "F(uint64_t(high) << 32 | low).v[0] = 1;"),
        ("uint low; uint high", "F(packUint2x32(uvec2(low, high))).v[0] = 1;"),
        ("uint64_t p", "Pair both = Pair(decoy, p); fill(both); sink = both.other;"),
    ],
)
def test_only_the_pointer_moves(make, member, body):
    source = f"""
        struct Pair {{ uint64_t other; uint64_t address; }};
        layout(push_constant) uniform P {{ uint64_t decoy; {member}; uint64_t offset; uint n; }};
        layout(binding = 0) buffer S {{ uint64_t sink; }};
        void fill(Pair pair) {{ F(pair.address).v[0] = 1; }}
        void main() {{ {body} }}"""
    moved = relocate(make(source, quads(A, B + 8, 16, 2)), MOVED)
    assert moved.push_constants == quads(A, MOVED[1] + 8, 16, 2)
    assert [memory.address for memory in moved.memories] == list(MOVED.values())


def test_a_table_with_a_dynamic_index(make):
    source = """
        struct Entry { F p; uint64_t decoy; };
        layout(binding = 0) buffer T { Entry entries[]; };
        void main() { Entry e = entries[gl_WorkGroupID.x]; e.p.v[0] = 1; }"""
    dispatch = make(source, contents=[quads(B, B, 0, C, C + 64, A, 12345, 0)])
    table = relocate(dispatch, MOVED).memories[0].before
    assert table.read().tobytes() == quads(MOVED[1], B, 0, C, MOVED[2] + 64, A, 12345, 0)
    assert np.array_equal(restore_outputs(dispatch, MOVED, {0: table})[0].read(), dispatch.memories[0].before.read())


def test_a_pointer_for_each_pixel(make):
    source = """
        layout(buffer_reference) buffer Table { F pixels[]; };
        layout(push_constant) uniform P { Table table; };
        void main() { table.pixels[gl_GlobalInvocationID.x].v[0] = 1; }"""
    offsets, is_second = np.arange(100_000, dtype="<u8") % 61, np.arange(100_000) % 3 == 0

    def table(first, second):
        return (np.where(is_second, second, first).astype("<u8") + offsets).tobytes()

    dispatch = make(source, quads(C), [b"", b"", table(A, B)])
    moved = relocate(dispatch, MOVED).memories[2].before
    assert moved.read().tobytes() == table(MOVED[0], MOVED[1])
    assert restore_outputs(dispatch, MOVED, {2: moved})[2].read().tobytes() == table(A, B)


def test_a_list_is_followed_round_its_cycle(make):
    source = """
        layout(buffer_reference) buffer Node;
        layout(buffer_reference, buffer_reference_align = 8) buffer Node { uint64_t decoy; Node next; float x; };
        layout(push_constant) uniform P { Node head; uint n; };
        void main() { Node at = head; for (uint i = 0; i < n; i++) { at.x = 1; at = at.next; } }"""
    dispatch = make(source, quads(A, 9), [quads(C, B + 32, 0, 0, C, A), quads(C, C, 0, 0, C, A + 32)])
    found = {(str(slot.low.holder), slot.low.offset): slot.memory for slot in pointer_slots(dispatch)}
    assert found == {("the push constants", 0): 0, ("memory 0", 8): 1, ("memory 1", 40): 0, ("memory 0", 40): 0}


def test_specialization_constants(make):
    source = """
        layout(constant_id = 0) const uint LOW = 0;
        layout(constant_id = 1) const uint HIGH = 0;
        layout(constant_id = 2) const uint64_t WHOLE = 0;
        layout(constant_id = 3) const uint64_t DECOY = 0;
        void main() { F(uvec2(LOW, HIGH)).v[0] = F(WHOLE).v[0] + float(DECOY); }"""
    dispatch = make(source, specialization=((0, B & 0xFFFFFFFF), (1, B >> 32), (2, C), (3, A)))
    assert relocate(dispatch, MOVED).kernel.specialization == ((0, 0x100), (1, 2), (2, MOVED[2]), (3, A))


def test_a_limit_moves_with_its_pointer(make):
    source = """
        layout(push_constant) uniform P { uint64_t begin, end; };
        void main() { for (uint64_t at = begin; at < end; at += 4) F(at).v[0] = 1; }"""
    assert relocate(make(source, quads(B, B + 64)), MOVED).push_constants == quads(MOVED[1], MOVED[1] + 64)


def test_a_null_pointer_stays_null(make):
    source = """
        layout(push_constant) uniform P { uint64_t bias, offset; };
        void main() { if (bias != 0) F(bias + offset).v[0] = 1; }"""
    assert not pointer_slots(make(source, quads(0, 16)))


@pytest.mark.parametrize(
    ("body", "pushed", "message"),
    [
        ("F(p ^ q).v[0] = 1;", (A, 0), "cannot trace"),
        ("F(p + q).v[0] = 1;", (A, B), "both look like"),
        ("F(p / 16 * 16 + q).v[0] = 1;", (A, 0), "scales"),
        ("F(p).v[0] = 1;", (0x5000, 0), "none of the dispatch's memories"),
        ("F(p + q).v[0] = 1;", (0x5000, 8), "none of the dispatch's memories"),
        (f"F known = F({A}ul); known.v[0] = 1;", (0, 0), "compiled into"),
        ("F(p).v[0] = 1; sink = p;", (B, 0), "writes a device address"),
    ],
)
def test_what_cannot_be_traced_is_refused(make, body, pushed, message):
    source = f"""
        layout(push_constant) uniform P {{ uint64_t p, q; }};
        layout(binding = 0) buffer S {{ uint64_t sink; }};
        void main() {{ {body} }}"""
    with pytest.raises(UnsupportedError, match=message):
        pointer_slots(make(source, quads(*pushed)))


@pytest.mark.parametrize(
    ("members", "body"),
    [
        ("uvec2 p", "F(p).v[0] = 1; sink = p;"),
        ("uvec2 p", "F(p).v[0] = 1; sink.x = p.y;"),
        ("uint low, high", "F(uvec2(low, high)).v[0] = 1; sink.x = low + 16;"),
        ("uint64_t p", "F(p).v[0] = 1; sink = unpackUint2x32(p);"),
        ("uint64_t p", "F(p).v[0] = 1; sink.y = uint(p >> 32);"),
        ("F p", "p.v[0] = 1; sink = uvec2(p);"),
        ("uvec2 p", "sink = p; barrier(); F(sink).v[0] = 1;"),
        ("Table t", "F(t.entries[0]).v[0] = 1; sink.x = t.entries[0].y;"),
    ],
)
def test_an_address_that_is_stored_as_words_is_refused(make, members, body):
    source = f"""
        layout(buffer_reference, buffer_reference_align = 8) buffer Table {{ uvec2 entries[]; }};
        layout(push_constant) uniform P {{ {members}; }};
        layout(binding = 0) buffer S {{ uvec2 sink; }};
        void main() {{ {body} }}"""
    with pytest.raises(UnsupportedError, match="writes a device address"):
        pointer_slots(make(source, quads(B), [b"", quads(C)]))


@pytest.mark.parametrize("test", ["p == q", "p.x < q.x", "q.x - p.x > 4", "uint(uint64_t(F(p))) != q.x"])
def test_an_address_that_is_compared_as_words_moves(make, test):
    source = f"""
        layout(push_constant) uniform P {{ uvec2 p, q, decoy; }};
        void main() {{ if ({test} && decoy.x < gl_WorkGroupID.x) F(p).v[0] = 1; }}"""
    assert relocate(make(source, quads(B, B + 8, B)), MOVED).push_constants == quads(MOVED[1], MOVED[1] + 8, B)


def test_words_beside_an_address_may_be_stored(make):
    source = """
        layout(buffer_reference, buffer_reference_align = 8) buffer Entry { uvec2 p; uint count; uint data[]; };
        layout(push_constant) uniform P { Entry e; uint n; };
        layout(binding = 0) buffer S { uint sink[]; };
        void main() { F(e.p).v[0] = 1; sink[0] = e.count + n + e.data[n] + (e.p.x & 15); }"""
    assert len(pointer_slots(make(source, quads(B, 1), [b"", quads(C, 3)]))) == 2
