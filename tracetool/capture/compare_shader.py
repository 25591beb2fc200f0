"""The shader with which the layer finds the chunks that have changed. It needs nothing beyond Vulkan 1.0.

In GLSL, with offsets and counts in vectors, and one row of workgroups for each chunk:

    uint i = gl_GlobalInvocationID.y * VECTORS_IN_A_CHUNK + gl_GlobalInvocationID.x;
    if (i < count && scratch[source + i] != shadow[target + i]) {
        shadow[target + i] = scratch[source + i];
        atomicStore(scratch[flags + gl_GlobalInvocationID.y].x, 1);
    }

It is put together here, since a capture has no compiler at hand.
"""

from tracetool.spirv.builder import Builder, compute_shader
from tracetool.spirv.grammar import value_of
from tracetool.trace.data import CHUNK_SIZE

VECTOR_SIZE = 16
_WORKGROUP_SIZE = 128


def compare_shader() -> bytes:
    return compute_shader((1, 0), _WORKGROUP_SIZE, _main)


def _main(code: Builder) -> list[int]:
    emit, constant, word = code.emit, code.constant, code.u32
    vector, triple = (code.declare("OpTypeVector", word, length) for length in (4, 3))

    def place(buffer: int, start: int, index: int, *component: int) -> int:
        pointer = code.pointer_type("Uniform", word if component else vector)
        return emit("OpAccessChain", pointer, buffer, constant(0), emit("OpIAdd", word, start, index), *component)

    def open_if(condition: int) -> int:
        then, merge = code.new_id(), code.new_id()
        emit("OpSelectionMerge", 0, merge, 0)
        emit("OpBranchConditional", 0, condition, then, merge)
        code.label(then)
        return merge

    buffer = code.block_type(code.array_type(vector, stride=VECTOR_SIZE), decoration="BufferBlock")
    scratch, shadow = (code.variable("Uniform", buffer, slot=(set, 0)) for set in range(2))
    pushed, invocation = code.variable("PushConstant", code.block_type(vector)), code.variable("Input", triple)
    code.decorate(invocation, "BuiltIn", value_of("BuiltIn", "GlobalInvocationId"))

    position = emit("OpLoad", triple, invocation)
    x, chunk = (emit("OpCompositeExtract", word, position, axis) for axis in range(2))
    pointer = emit("OpAccessChain", code.pointer_type("PushConstant", vector), pushed, constant(0))
    arguments = emit("OpLoad", vector, pointer)
    source, target, count, flags = (emit("OpCompositeExtract", word, arguments, n) for n in range(4))
    index = emit("OpIAdd", word, emit("OpIMul", word, chunk, constant(CHUNK_SIZE // VECTOR_SIZE)), x)
    outer = open_if(emit("OpULessThan", code.boolean, index, count))
    new, kept = emit("OpLoad", vector, place(scratch, source, index)), place(shadow, target, index)
    differences = emit("OpINotEqual", code.declare("OpTypeVector", code.boolean, 4), new, emit("OpLoad", vector, kept))
    inner = open_if(emit("OpAny", code.boolean, differences))
    emit("OpStore", 0, kept, new)
    scope = constant(value_of("Scope", "Device"))
    emit("OpAtomicStore", 0, place(scratch, flags, chunk, constant(0)), scope, constant(0), constant(1))
    for merge in inner, outer:
        emit("OpBranch", 0, merge)
        code.label(merge)
    return [invocation]
