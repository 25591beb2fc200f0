"""Device addresses that a shader stores, or computes in ways that cannot be traced to its inputs."""

import numpy as np
from addresses import TYPES
from gpu import dispatch, push

NODE = """layout(buffer_reference) buffer Node;
layout(buffer_reference, buffer_reference_align = 8) buffer Node { Node next; uint value; };
"""


def _run(gpu, source, *pushed):
    kernel = gpu.kernel(source, [])
    with gpu.running() as commands:
        push(commands, kernel, np.uint64(pushed))
        dispatch(commands, kernel)


def a_list_that_is_reversed_in_place(gpu):
    """Its end is no null pointer, through which lavapipe 26.2 would load after the loop."""
    source = """layout(push_constant) uniform P { Node head, out_; };
    void main() {
        if (gl_LocalInvocationIndex != 0) return;
        Node done = out_;
        uint digits = 0;
        for (Node node = head; uint64_t(node) != uint64_t(out_); ) {
            Node next = node.next;
            digits = 10 * digits + node.value;
            node.next = done;
            done = node;
            node = next;
        }
        out_.next = done;
        out_.value = digits;
    }"""
    out, *nodes = (gpu.buffer(np.zeros(2, np.uint64)) for _ in range(4))
    addresses = [each.address for each in nodes]
    for value, (node, next) in enumerate(zip(nodes, [*addresses[1:], out.address], strict=True), 1):
        node.put(np.uint64([next, value]))
    _run(gpu, NODE + source, addresses[0], out.address)
    gpu.check(out, np.uint64([addresses[-1], 123]))
    _run(gpu, NODE + source, addresses[-1], out.address)
    gpu.check(out, np.uint64([addresses[0], 321]))


def a_table_that_an_earlier_dispatch_builds(gpu):
    build = """layout(buffer_reference) buffer Table { Node nodes[]; };
    layout(push_constant) uniform P { Table table; uint64_t pool; };
    void main() {
        const uint lane = gl_LocalInvocationIndex;
        Node node = Node(pool + 16 * (LANES - 1 - lane));
        node.value = lane;
        table.nodes[lane] = node;
    }"""
    use = """layout(buffer_reference) buffer Table { Node nodes[]; };
    layout(push_constant) uniform P { Table table; };
    void main() { atomicAdd(table.nodes[gl_LocalInvocationIndex].value, 100); }"""
    lanes = np.arange(gpu.lanes, dtype=np.uint64)
    table, pool = gpu.buffer(np.zeros_like(lanes)), gpu.buffer(np.zeros((gpu.lanes, 2), np.uint64))
    _run(gpu, NODE + build, table.address, pool.address)
    gpu.check(table, np.uint64(pool.address) + 16 * lanes[::-1])
    _run(gpu, NODE + use, table.address)
    gpu.check(pool, np.stack([0 * lanes, 100 + lanes[::-1]], axis=1))


def scrambled_and_compressed_operands(gpu):
    source = """layout(push_constant) uniform P { uint64_t masked, shifted, rotated; };
    void main() {
        Halves a = Halves(masked ^ 0x5555555555555555ul), b = Halves(shifted * 16);
        Floats d = Floats(rotated << 24 | rotated >> 40);
        MULTIPLY(a.v, b.v, d.v, 1.0)
    }"""
    job = gpu.job()
    a, b, d = (each.address for each in job.buffers)
    _run(gpu, TYPES + source, a ^ 0x5555555555555555, b // 16, d >> 24 | (d & 0xFFFFFF) << 40)
    gpu.check(job.output, job.expected)


def a_row_major_matrix_behind_a_tagged_pointer(gpu):
    source = """layout(buffer_reference, row_major, std430) buffer M { mat4 m; vec4 column; };
    layout(push_constant) uniform P { uint64_t tagged; };
    void main() {
        M at = M(tagged << 8 >> 8);
        if (gl_LocalInvocationIndex == 0) at.column = at.m[uint(tagged >> 56)];
    }"""
    values = np.arange(20, dtype=np.float32).reshape(5, 4)
    buffer = gpu.buffer(values)
    _run(gpu, source, 2 << 56 | buffer.address)
    gpu.check(buffer, values[:4, 2], 64)
