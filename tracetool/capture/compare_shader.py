"""The shader with which the layer finds the chunks that have changed. It needs nothing beyond Vulkan 1.0.

In GLSL, with offsets and counts in vectors, and one row of workgroups for each chunk:

    uint group = gl_WorkGroupID.y * GROUPS_IN_A_CHUNK + gl_WorkGroupID.x;
    for (uint step = 0; step < STEPS; step++) {
        uint i = (group * STEPS + step) * WORKGROUP_SIZE + gl_LocalInvocationIndex;
        if (i < count && scratch[source + i] != shadow[target + i]) {
            shadow[target + i] = scratch[source + i];
            atomicStore(words_of_scratch[4 * flags + group], 1, gl_ScopeWorkgroup, 0, 0);
        }
    }

Each workgroup has its own flag, since an application's features may forbid either wider scope [06265, 06266].
The shader is put together here, since a capture has no compiler at hand.
"""

from tracetool.capture.shadows import GROUPS_IN_A_CHUNK
from tracetool.spirv.builder import Builder, compute_shader
from tracetool.spirv.grammar import value_of
from tracetool.trace.data import CHUNK_SIZE

_VECTOR_SIZE, _WORKGROUP_SIZE = 16, 128
_STEPS = CHUNK_SIZE // (GROUPS_IN_A_CHUNK * _WORKGROUP_SIZE * _VECTOR_SIZE)


def compare_shader() -> bytes:
    return compute_shader((1, 0), _WORKGROUP_SIZE, _main)


def _main(code: Builder) -> list[int]:
    emit, constant, word = code.emit, code.constant, code.u32
    vector, triple = (code.declare("OpTypeVector", word, length) for length in (4, 3))

    def buffer(item: int, stride: int, set: int) -> int:
        block = code.block_type(code.array_type(item, stride=stride), decoration="BufferBlock")
        return code.variable("Uniform", block, slot=(set, 0))

    def place(buffer: int, item: int, start: int, index: int) -> int:
        offset = emit("OpIAdd", word, start, index)
        return emit("OpAccessChain", code.pointer_type("Uniform", item), buffer, constant(0), offset)

    def times(value: int, factor: int) -> int:
        return emit("OpIMul", word, value, constant(factor))

    def open_if(condition: int) -> int:
        then, merge = code.new_id(), code.new_id()
        emit("OpSelectionMerge", 0, merge, 0)
        emit("OpBranchConditional", 0, condition, then, merge)
        code.label(then)
        return merge

    scratch, shadow, words = buffer(vector, _VECTOR_SIZE, 0), buffer(vector, _VECTOR_SIZE, 1), buffer(word, 4, 0)
    pushed = code.variable("PushConstant", code.block_type(vector))
    workgroup, lane = code.variable("Input", triple), code.variable("Input", word)
    code.decorate(workgroup, "BuiltIn", value_of("BuiltIn", "WorkgroupId"))
    code.decorate(lane, "BuiltIn", value_of("BuiltIn", "LocalInvocationIndex"))

    position = emit("OpLoad", triple, workgroup)
    x, chunk = (emit("OpCompositeExtract", word, position, axis) for axis in range(2))
    pointer = emit("OpAccessChain", code.pointer_type("PushConstant", vector), pushed, constant(0))
    arguments = emit("OpLoad", vector, pointer)
    source, target, count, flags = (emit("OpCompositeExtract", word, arguments, n) for n in range(4))
    group = emit("OpIAdd", word, times(chunk, GROUPS_IN_A_CHUNK), x)
    first = emit("OpIAdd", word, times(group, _STEPS * _WORKGROUP_SIZE), emit("OpLoad", word, lane))
    flag, scope = place(words, word, times(flags, 4), group), constant(value_of("Scope", "Workgroup"))
    booleans = code.declare("OpTypeVector", code.boolean, 4)
    for step in range(_STEPS):
        index = emit("OpIAdd", word, first, constant(step * _WORKGROUP_SIZE))
        outer = open_if(emit("OpULessThan", code.boolean, index, count))
        new, kept = emit("OpLoad", vector, place(scratch, vector, source, index)), place(shadow, vector, target, index)
        inner = open_if(emit("OpAny", code.boolean, emit("OpINotEqual", booleans, new, emit("OpLoad", vector, kept))))
        emit("OpStore", 0, kept, new)
        emit("OpAtomicStore", 0, flag, scope, constant(0), constant(1))
        for merge in inner, outer:
            emit("OpBranch", 0, merge)
            code.label(merge)
    return [workgroup, lane]
