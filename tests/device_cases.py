"""Small dispatches that exercise a device, each with NumPy's answer as its recording."""

from dataclasses import replace

import numpy as np

from support import glsl_kernel
from tracetool.trace.build import build_dispatch
from tracetool.trace.data import InMemory
from tracetool.trace.model import Buffer, Dispatch, Memory

HEADER = """#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_nonuniform_qualifier : require
#extension GL_EXT_scalar_block_layout : require
layout(local_size_x = 1) in;
#define I gl_GlobalInvocationID.x
"""
IN_AND_OUT = "layout(binding = 0) readonly buffer A { uint a[]; }; layout(binding = 1) buffer B { uint b[]; };"


def kernel(body, **state):
    return glsl_kernel(HEADER + body, **state)


def words(*values):
    return np.array(values, np.uint32).ravel()


def memory(before, after=None, address=None):
    return Memory(InMemory(before), None if after is None else InMemory(after), address)


def passes(dispatch, execution):
    assert execution.status == "ok", execution.reason
    assert dispatch.recording
    return all(execution.outputs[index] is data for index, data in dispatch.recording.items())


def scale(factor=3, count=16):
    values = np.arange(count, dtype=np.float32)
    scaling = kernel("""
        layout(push_constant) uniform P { float factor; };
        layout(binding = 0) readonly buffer A { float a[]; };
        layout(binding = 1) buffer B { float b[]; };
        void main() { b[I] = a[I] * factor; }""")
    arrays = [values, np.zeros_like(values)]
    push = np.float32(factor).tobytes()
    return build_dispatch(scaling, (count, 1, 1), arrays, {1: values * factor}, push_constants=push)


def pick(table, index):
    """Reads one word of `table`, a Memory that several dispatches can share."""
    picking = kernel(IN_AND_OUT + "layout(push_constant) uniform P { uint at; }; void main() { b[0] = a[at]; }")
    expected = table.before.read().view(np.uint32)[index : index + 1]
    buffers = (Buffer(0, 0, 0, 0, table.size), Buffer(0, 1, 1, 0, 4))
    return Dispatch(picking, (1, 1, 1), (table, memory(words(0), expected)), buffers, words(index).tobytes())


def wild(crashes):
    """Stores far from its memory if asked to, which is the end of a CPU driver. Both kinds have one kernel."""
    storing = kernel("""
        #extension GL_EXT_shader_explicit_arithmetic_types : require
        layout(buffer_reference) buffer Words { uint crashes, done; };
        layout(push_constant) uniform P { Words near; };
        void main() { Words(uint64_t(near) + (uint64_t(near.crashes & 1) << 60)).done = 1; }""")
    at = 0x7100_0000_0000
    memories = (memory(words(crashes, 0), words(crashes, 1), at),)
    return Dispatch(storing, (1, 1, 1), memories, push_constants=np.uint64(at).tobytes())


def spin(hangs):
    """llvmpipe ends a shader's loops after 65,535 turns, so a hang takes many groups as well."""
    spinning = kernel("""
        layout(binding = 0) buffer B { uint turns, state; };
        void main() { for (uint i = 0; i < turns; i++) atomicAdd(state, i); }""")
    dispatch = build_dispatch(spinning, (1, 1, 1), [words(2**32 - 1 if hangs else 4, 0)], {0: words(4, 6)})
    return replace(dispatch, groups=(65535, 1000, 1)) if hangs else dispatch


def aliased():
    """Writes through one binding and reads that back through another."""
    aliasing = kernel("""
        layout(binding = 0) coherent volatile buffer A { uint a[]; };
        layout(binding = 1) coherent volatile buffer B { uint b[]; };
        void main() { a[64] = 7; memoryBarrierBuffer(); b[1] = b[0] + 1; }""")
    after = np.zeros(128, np.uint32)
    after[64:66] = 7, 8
    memories = (memory(np.zeros(128, np.uint32), after),)
    return Dispatch(aliasing, (1, 1, 1), memories, (Buffer(0, 0, 0, 0, 512), Buffer(0, 1, 0, 256, 256)))


def odd_offsets():
    """Offsets that no device can bind: a written range, and read-only ranges that no one shift aligns."""
    adding = kernel("""
        layout(binding = 0) readonly buffer A { uint a; };
        layout(binding = 1) uniform U { uint u; };
        layout(binding = 2) buffer B { uint b; };
        void main() { b = a * 100 + u; }""")
    buffers = (Buffer(0, 0, 0, 4, 4), Buffer(0, 1, 0, 8, 4), Buffer(0, 2, 0, 12, 4))
    return Dispatch(adding, (1, 1, 1), (memory(words(1, 2, 3, 0), words(1, 2, 3, 203)),), buffers)


def sets_with_gaps():
    adding = kernel("""
        layout(set = 1, binding = 7, scalar) uniform U { vec3 u[2]; };
        layout(set = 3, binding = 2) buffer B { float b; };
        void main() { b = u[1].x; }""")
    memories = (memory(np.arange(6, dtype=np.float32)), memory(words(0), np.float32([3])), memory(words(9)))
    buffers = (Buffer(1, 7, 0, 0, 24), Buffer(3, 2, 1, 0, 4), Buffer(0, 5, 2, 0, 4))
    return Dispatch(adding, (1, 1, 1), memories, buffers)


def descriptor_array(length):
    """Only elements 0 and 5 are bound. `length` is empty for a runtime array."""
    gathering = kernel(f"""
        layout(binding = 0) readonly buffer A {{ uint value; }} a[{length}];
        layout(binding = 1) buffer B {{ uint b[]; }};
        void main() {{ b[I] = a[I * 5].value; }}""")
    memories = (memory(words(11)), memory(words(22)), memory(words(0, 0), words(11, 22)))
    buffers = (Buffer(0, 0, 0, 0, 4), Buffer(0, 0, 1, 0, 4, element=5), Buffer(0, 1, 2, 0, 8))
    return Dispatch(gathering, (2, 1, 1), memories, buffers)


def null_descriptor():
    measuring = kernel(IN_AND_OUT + "void main() { b[0] = a.length() + a[0] + 1; }")
    memories = (memory(words(5), words(1)),)
    return Dispatch(measuring, (1, 1, 1), memories, (Buffer(0, 0, 0, 0, 0), Buffer(0, 1, 0, 0, 4)))


def base_group():
    numbering = kernel("layout(binding = 0) buffer B { uint b[]; }; void main() { b[I] = gl_WorkGroupID.y; }")
    dispatch = build_dispatch(numbering, (2, 1, 1), [words(0, 0, 0, 0)], {0: words(0, 5, 5, 0)})
    return replace(dispatch, base_group=(1, 5, 0))


def constants():
    source = """
        #extension GL_EXT_shader_explicit_arithmetic_types : require
        layout(constant_id = 1) const bool flag = false;
        layout(constant_id = 4) const uint16_t small = uint16_t(0);
        layout(constant_id = 9) const uint64_t large = 0;
        layout(binding = 0) buffer B { uint b[]; };
        void main() {
            b[0] = uint(flag); uint16_t s = small; uint64_t l = large; b[1] = uint(s); b[2] = uint(l >> 32); }"""
    specialized = kernel(source, constants={1: True, 4: 513, 9: 77 << 32})
    return build_dispatch(specialized, (1, 1, 1), [words(0, 0, 0)], {0: words(1, 513, 77)})


def past_the_range(**state):
    """Reads a word of its memory that lies beyond the bound range. The recording is that of robust access."""
    reading = kernel(IN_AND_OUT + "void main() { b[0] = a[b[0]] + 1; }", **state)
    memories = (memory(np.full(128, 9, np.uint32)), memory(words(100), words(1)))
    return Dispatch(reading, (1, 1, 1), memories, (Buffer(0, 0, 0, 0, 256), Buffer(0, 1, 1, 0, 4)))


def pointers():
    """A pointer in the push constants leads to a node, whose own pointer leads into the middle of the values."""
    chasing = kernel("""
        layout(buffer_reference, buffer_reference_align = 4) buffer Values { uint v[]; };
        layout(buffer_reference, buffer_reference_align = 8) buffer Node { Values values; };
        layout(push_constant) uniform P { Node node; };
        void main() { node.values.v[I] *= 2; }""")
    node_at, values_at = 0x7100_0000_0040, 0x7200_0000_0014
    node = np.uint64([values_at + 4])
    memories = (memory(node, node, node_at), memory(words(1, 2, 3, 4), words(1, 4, 6, 4), values_at))
    return Dispatch(chasing, (2, 1, 1), memories, push_constants=np.uint64(node_at).tobytes())


def touching_memories():
    """The pointer is both the end of one memory and the start of the next, and is followed both ways."""
    straddling = kernel("""
        #extension GL_EXT_buffer_reference2 : require
        layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint value; };
        layout(push_constant) uniform P { Word middle; };
        void main() { middle.value += middle[-1].value; }""")
    at = 0x7100_0000_01F8
    memories = (memory(words(30), words(32), at + 8), memory(words(1, 2), words(1, 2), at))
    return Dispatch(straddling, (1, 1, 1), memories, push_constants=np.uint64(at + 8).tobytes())


def large_input():
    return pick(memory(np.arange(100_000, dtype=np.uint32)), 99_999)


CASES = {
    "push constants": scale,
    "aliased buffers": aliased,
    "odd offsets": odd_offsets,
    "sets with gaps": sets_with_gaps,
    "partially bound array": lambda: descriptor_array(8),
    "runtime array": lambda: descriptor_array(""),
    "null descriptor": null_descriptor,
    "base group": base_group,
    "specialization": constants,
    "robust access": lambda: past_the_range(robust=frozenset({"buffers2"})),
    "pointers": pointers,
    "touching memories": touching_memories,
    "large input": large_input,
}
