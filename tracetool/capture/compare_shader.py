"""The shader with which the layer finds the chunks that have changed. It needs nothing beyond Vulkan 1.0.

In GLSL, with offsets and counts in vectors, and one row of workgroups for each chunk:

    uint i = gl_GlobalInvocationID.y * VECTORS_IN_A_CHUNK + gl_GlobalInvocationID.x;
    if (i < count && scratch[source + i] != shadow[target + i]) {
        shadow[target + i] = scratch[source + i];
        atomicStore(scratch[flags + gl_GlobalInvocationID.y].x, 1);
    }

It is put together here, since a capture has no compiler at hand.
"""

from tracetool.elements import ELEMENT_TYPES
from tracetool.spirv.binary import Header, Instruction, encode, encode_string
from tracetool.spirv.builder import Builder
from tracetool.spirv.grammar import value_of
from tracetool.spirv.module import Module
from tracetool.trace.data import CHUNK_SIZE

VECTOR_SIZE = 16
_WORKGROUP_SIZE = 128


def compare_shader() -> bytes:
    builder, code = Builder(Module(Header((1, 0), 0, 1), ())), list[Instruction]()
    declare, constant = builder.declare, builder.constant
    word, void, flag = builder.scalar_type(ELEMENT_TYPES["u32"]), declare("OpTypeVoid"), declare("OpTypeBool")
    vector = declare("OpTypeVector", word, 4)

    def block(member: int, decoration: str) -> int:
        builder.decorate(struct := declare("OpTypeStruct", member), decoration)
        declare("OpMemberDecorate", struct, 0, value_of("Decoration", "Offset"), 0)
        return struct

    def variable(storage: str, type: int, **decorations: int) -> int:
        pointer = builder.pointer_type(storage, type)
        id = builder.add(Instruction("OpVariable", pointer, builder.new_id(), (value_of("StorageClass", storage),)))
        for name, value in decorations.items():
            builder.decorate(id, name, value)
        return id

    def compute(op: str, type: int, *operands: int) -> int:
        code.append(Instruction(op, type, builder.new_id(), operands))
        return code[-1].id

    def do(op: str, *operands: int) -> None:
        code.append(Instruction(op, operands=operands))

    def place(buffer: int, start: int, index: int, *component: int) -> int:
        pointer = builder.pointer_type("Uniform", word if component else vector)
        return compute("OpAccessChain", pointer, buffer, constant(0), compute("OpIAdd", word, start, index), *component)

    def open_if(condition: int) -> int:
        then, merge = builder.new_id(), builder.new_id()
        do("OpSelectionMerge", merge, 0)
        do("OpBranchConditional", condition, then, merge)
        code.append(Instruction("OpLabel", id=then))
        return merge

    builder.decorate(vectors := declare("OpTypeRuntimeArray", vector), "ArrayStride", VECTOR_SIZE)
    buffer = block(vectors, "BufferBlock")
    scratch, shadow = (variable("Uniform", buffer, DescriptorSet=set, Binding=0) for set in range(2))
    pushed = variable("PushConstant", block(vector, "Block"))
    triple = declare("OpTypeVector", word, 3)
    invocation = variable("Input", triple, BuiltIn=value_of("BuiltIn", "GlobalInvocationId"))

    main = compute("OpFunction", void, 0, declare("OpTypeFunction", void))
    compute("OpLabel", 0)
    position = compute("OpLoad", triple, invocation)
    x, chunk = (compute("OpCompositeExtract", word, position, axis) for axis in range(2))
    pointer = compute("OpAccessChain", builder.pointer_type("PushConstant", vector), pushed, constant(0))
    arguments = compute("OpLoad", vector, pointer)
    source, target, count, flags = (compute("OpCompositeExtract", word, arguments, n) for n in range(4))
    index = compute("OpIAdd", word, compute("OpIMul", word, chunk, constant(CHUNK_SIZE // VECTOR_SIZE)), x)
    outer = open_if(compute("OpULessThan", flag, index, count))
    new, kept = compute("OpLoad", vector, place(scratch, source, index)), place(shadow, target, index)
    differences = compute("OpINotEqual", declare("OpTypeVector", flag, 4), new, compute("OpLoad", vector, kept))
    inner = open_if(compute("OpAny", flag, differences))
    do("OpStore", kept, new)
    scope = constant(value_of("Scope", "Device"))
    do("OpAtomicStore", place(scratch, flags, chunk, constant(0)), scope, constant(0), constant(1))
    for merge in inner, outer:
        do("OpBranch", merge)
        code.append(Instruction("OpLabel", id=merge))
    do("OpReturn")
    do("OpFunctionEnd")

    builder.capability("Shader")
    declare("OpMemoryModel", value_of("AddressingModel", "Logical"), value_of("MemoryModel", "GLSL450"))
    declare("OpEntryPoint", value_of("ExecutionModel", "GLCompute"), main, *encode_string("main"), invocation)
    declare("OpExecutionMode", main, value_of("ExecutionMode", "LocalSize"), _WORKGROUP_SIZE, 1, 1)
    module = builder.build(code)
    return encode(module.header, module.instructions)
