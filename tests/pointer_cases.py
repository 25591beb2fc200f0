"""Dispatches with untyped pointers, which no GLSL gives, and with comparisons of pointers."""

from dataclasses import replace

import numpy as np

from extension_cases import F16, F32, U32, numbers
from spirv_tools import run_tool
from tracetool.trace.build import build_dispatch
from tracetool.trace.model import Kernel, Shader


def case(body, a, expected, *, capabilities="", annotations="", declarations="", variables="", **others):
    """%a and %d are untyped buffers of words, and %i is the invocation's index."""
    text = f"""
        {"".join(f"OpCapability {each} " for each in f"Shader UntypedPointersKHR {capabilities}".split())}
        OpExtension "SPV_KHR_untyped_pointers"
        {'OpExtension "SPV_KHR_cooperative_matrix"' if "CooperativeMatrixKHR" in capabilities else ""}
        {'OpExtension "SPV_KHR_workgroup_memory_explicit_layout"' if "Workgroup" in capabilities else ""}
        {'OpExtension "SPV_EXT_long_vector"' if "LongVectorEXT" in capabilities else ""}
        OpMemoryModel {"PhysicalStorageBuffer64" if "Physical" in capabilities else "Logical"}
            {"Vulkan" if "VulkanMemoryModel" in capabilities else "GLSL450"}
        OpEntryPoint GLCompute %main "main" %index %a %d {variables}
        OpExecutionMode %main LocalSize 8 1 1
        OpDecorate %index BuiltIn LocalInvocationIndex
        OpDecorate %a DescriptorSet 0  OpDecorate %a Binding 0  OpDecorate %d DescriptorSet 0  OpDecorate %d Binding 1
        OpDecorate %words ArrayStride 4  OpDecorate %block Block  OpMemberDecorate %block 0 Offset 0
        {annotations}
        %void = OpTypeVoid  %bool = OpTypeBool  %u32 = OpTypeInt 32 0  %f32 = OpTypeFloat 32
        {" ".join(f"%c{each} = OpConstant %u32 {each}" for each in (0, 1, 2, 3, 4, 8, 32, 264))}
        %words = OpTypeRuntimeArray %u32  %block = OpTypeStruct %words
        %pointer = OpTypeUntypedPointerKHR StorageBuffer  %input = OpTypePointer Input %u32
        %index = OpVariable %input Input
        %a = OpUntypedVariableKHR %pointer StorageBuffer %block  %d = OpUntypedVariableKHR %pointer StorageBuffer %block
        {declarations}
        %procedure = OpTypeFunction %void  %main = OpFunction %void None %procedure  %start = OpLabel
        %i = OpLoad %u32 %index
        %source = OpUntypedAccessChainKHR %pointer %block %a %c0 %i
        %target = OpUntypedAccessChainKHR %pointer %block %d %c0 %i
        {body}
        OpReturn OpFunctionEnd"""
    kernel = Kernel(Shader(run_tool("spirv-as", text.encode(), "--target-env", "spv1.6")), subgroup_size=8)
    arrays = [a, np.zeros_like(expected), *others.pop("further", [])]
    return build_dispatch(kernel, (1, 1, 1), arrays, {1: expected}, **others)


def punning():
    a = numbers((8, 2), F16)
    body = """
        %pair = OpLoad %halves %source  %x = OpCompositeExtract %f16 %pair 1  %y = OpFConvert %f32 %x
        %count = OpUntypedArrayLengthKHR %u32 %block %a 0  %z = OpConvertUToF %f32 %count
        %sum = OpFAdd %f32 %y %z  OpStore %target %sum"""
    declarations = "%f16 = OpTypeFloat 16  %halves = OpTypeVector %f16 2"
    capabilities = "Float16 StorageBuffer16BitAccess"
    return case(body, a, a[:, 1].astype(F32) + 8, capabilities=capabilities, declarations=declarations)


def structs():
    """A struct with a row-major matrix, stepped over with an array stride."""
    a = numbers((8, 8), F32)
    annotations = """
        OpMemberDecorate %item 0 Offset 0  OpMemberDecorate %item 1 Offset 16  OpMemberDecorate %item 1 RowMajor
        OpMemberDecorate %item 1 MatrixStride 8  OpDecorate %stepping ArrayStride 32
        OpDecorate %items ArrayStride 32"""
    declarations = """
        %vec2 = OpTypeVector %f32 2  %mat2 = OpTypeMatrix %vec2 2  %item = OpTypeStruct %f32 %mat2
        %items = OpTypeRuntimeArray %item  %stepping = OpTypeUntypedPointerKHR StorageBuffer"""
    body = """
        %first = OpUntypedAccessChainKHR %stepping %block %a %c0 %c0
        %stepped = OpUntypedPtrAccessChainKHR %pointer %f32 %first %i  %x = OpLoad %f32 %stepped
        %own = OpUntypedAccessChainKHR %pointer %items %a %i  %whole = OpLoad %item %own
        %member = OpUntypedAccessChainKHR %pointer %item %own %c1  %matrix = OpLoad %mat2 %member
        %y = OpCompositeExtract %f32 %matrix 0 1  %z = OpCompositeExtract %f32 %whole 1 1 0
        %xy = OpFAdd %f32 %x %y  %sum = OpFAdd %f32 %xy %z  OpStore %target %sum"""
    capabilities = "VariablePointersStorageBuffer"
    return case(
        body, a, a[:, [0, 5, 6]].sum(1), capabilities=capabilities, annotations=annotations, declarations=declarations
    )


def other_storage():
    """Push constants, a uniform buffer, and shared memory that is written as words and read as bytes."""
    a, uniforms, pushed = numbers(8, U32, low=0, high=1 << 30), np.arange(100, 108, dtype=U32), np.array([5, 9], U32)
    annotations = """
        OpDecorate %eight ArrayStride 4  OpDecorate %sized Block  OpMemberDecorate %sized 0 Offset 0
        OpDecorate %bytes ArrayStride 1  OpDecorate %two Block  OpMemberDecorate %two 0 Offset 0
        OpMemberDecorate %two 1 Offset 4  OpDecorate %u DescriptorSet 0  OpDecorate %u Binding 2"""
    declarations = """
        %u8 = OpTypeInt 8 0  %bytes = OpTypeArray %u8 %c32  %eight = OpTypeArray %u32 %c8  %sized = OpTypeStruct %eight
        %two = OpTypeStruct %u32 %u32
        %shared = OpTypeUntypedPointerKHR Workgroup  %s = OpUntypedVariableKHR %shared Workgroup %sized
        %uniform = OpTypeUntypedPointerKHR Uniform  %u = OpUntypedVariableKHR %uniform Uniform %sized
        %push = OpTypeUntypedPointerKHR PushConstant  %p = OpUntypedVariableKHR %push PushConstant %two"""
    body = """
        %word = OpLoad %u32 %source  %slot = OpUntypedAccessChainKHR %shared %sized %s %c0 %i  OpStore %slot %word
        OpControlBarrier %c2 %c2 %c264
        %byte = OpUntypedAccessChainKHR %shared %bytes %s %i  %narrow = OpLoad %u8 %byte  %x = OpUConvert %u32 %narrow
        %in_u = OpUntypedAccessChainKHR %uniform %eight %u %i  %y = OpLoad %u32 %in_u
        %in_p = OpUntypedAccessChainKHR %push %two %p %c1  %z = OpLoad %u32 %in_p
        %xy = OpIAdd %u32 %x %y  %sum = OpIAdd %u32 %xy %z  %old = OpAtomicIAdd %u32 %target %c1 %c0 %sum"""
    capabilities = "Int8 WorkgroupMemoryExplicitLayoutKHR WorkgroupMemoryExplicitLayout8BitAccessKHR"
    parts = {"capabilities": capabilities, "annotations": annotations, "declarations": declarations}
    expected = a.view(np.uint8)[:8] + uniforms + 9
    return case(body, a, expected, **parts, variables="%s %u %p", further=[uniforms], push_constants=pushed.tobytes())


def copies():
    """Invocation i copies i % 4 bytes."""
    a = numbers(8, U32, low=1 << 24, high=1 << 31)
    body = "%size = OpUMod %u32 %i %c4  OpCopyMemorySized %target %source %size"
    expected = a & ((1 << 8 * (np.arange(8) % 4)) - 1).astype(U32)
    return case(body, a, expected, capabilities="StorageBuffer8BitAccess")


def comparisons():
    """Odd invocations point into the input, and even ones into the output, which is zero until they write."""
    a = numbers(8, U32, low=0, high=50)
    body = """
        %rest = OpUMod %u32 %i %c2  %odd = OpIEqual %bool %rest %c1
        %chosen = OpSelect %pointer %odd %source %target  %x = OpLoad %u32 %chosen
        %same = OpPtrEqual %bool %chosen %source  %y = OpSelect %u32 %same %c264 %c0
        %maybe = OpSelect %pointer %odd %null %source  %some = OpPtrNotEqual %bool %maybe %null
        %z = OpSelect %u32 %some %c32 %c0
        %first = OpUntypedAccessChainKHR %pointer %block %a %c0 %c0  %apart = OpPtrDiff %u32 %source %first
        %xy = OpIAdd %u32 %x %y  %xyz = OpIAdd %u32 %xy %z  %sum = OpIAdd %u32 %xyz %apart  OpStore %target %sum"""
    expected = (np.where(np.arange(8) % 2, a + 264, 32) + 4 * np.arange(8)).astype(U32)
    return case(body, a, expected, capabilities="VariablePointers", declarations="%null = OpConstantNull %pointer")


def matrices():
    """The stride counts bytes."""
    a = numbers((8, 16), F16)
    declarations = """
        %f16 = OpTypeFloat 16  %matrix = OpTypeCooperativeMatrixKHR %f16 %c3 %c8 %c8 %c2  %c16 = OpConstant %u32 16"""
    body = """
        %from = OpUntypedAccessChainKHR %pointer %block %a %c0 %c4
        %to = OpUntypedAccessChainKHR %pointer %block %d %c0 %c0
        %m = OpCooperativeMatrixLoadKHR %matrix %from %c0 %c32  OpCooperativeMatrixStoreKHR %to %m %c1 %c16"""
    capabilities = "Float16 StorageBuffer16BitAccess CooperativeMatrixKHR VulkanMemoryModel"
    return case(body, a, np.ascontiguousarray(a[:, 8:].T), capabilities=capabilities, declarations=declarations)


def addresses():
    a, address = numbers(8, F32), 0x7000_0000_0000
    annotations = "OpDecorate %pushed Block  OpMemberDecorate %pushed 0 Offset 0"
    declarations = """
        %physical = OpTypeUntypedPointerKHR PhysicalStorageBuffer  %pushed = OpTypeStruct %physical
        %push = OpTypePointer PushConstant %pushed  %p = OpVariable %push PushConstant
        %held = OpTypePointer PushConstant %physical"""
    body = """
        %member = OpAccessChain %held %p %c0  %base = OpLoad %physical %member
        %own = OpUntypedAccessChainKHR %physical %words %base %i  %x = OpLoad %f32 %own Aligned 4  OpStore %target %x"""
    parts = {"capabilities": "PhysicalStorageBufferAddresses", "annotations": annotations, "declarations": declarations}
    dispatch = case(body, a, a, **parts, variables="%p", push_constants=address.to_bytes(8, "little"))
    return replace(dispatch, memories=(replace(dispatch.memories[0], address=address), dispatch.memories[1]))


def descriptor_arrays():
    a, second = numbers(8, U32, low=0, high=50), numbers(8, U32, 1, low=0, high=50)
    annotations = "OpDecorate %both DescriptorSet 0  OpDecorate %both Binding 2"
    declarations = "%blocks = OpTypeArray %block %c2  %both = OpUntypedVariableKHR %pointer StorageBuffer %blocks"
    body = """
        %other = OpUntypedAccessChainKHR %pointer %blocks %both %c1
        %count = OpUntypedArrayLengthKHR %u32 %block %other 0
        %own = OpUntypedAccessChainKHR %pointer %words %other %i  %x = OpLoad %u32 %own
        %sum = OpIAdd %u32 %x %count  OpStore %target %sum"""
    parts = {"annotations": annotations, "declarations": declarations, "variables": "%both"}
    dispatch = case(body, a, second + 8, **parts, further=[a[:4], second])
    return replace(dispatch, buffers=(*dispatch.buffers[:3], replace(dispatch.buffers[3], binding=2, element=1)))


def long_dot_products():
    """Of eight signed bytes that are cast from two words, and saturated."""
    a, start = numbers((8, 8), np.int8, low=-100, high=100), (1 << 31) - 30000
    declarations = f"""
        %s8 = OpTypeInt 8 1  %bytes = OpTypeVector %s8 8  %uvec2 = OpTypeVector %u32 2
        %pairs = OpTypeRuntimeArray %uvec2
        %near_the_end = OpConstant %u32 {start}"""
    body = """
        %own = OpUntypedAccessChainKHR %pointer %pairs %a %i  %pair = OpLoad %uvec2 %own  %x = OpBitcast %bytes %pair
        %y = OpVectorShuffle %bytes %x %x 1 0 2 3 4 5 6 15
        %sum = OpSDotAccSat %u32 %x %y %near_the_end  OpStore %target %sum"""
    expected = np.minimum((a.astype(int) * a[:, [1, 0, 2, 3, 4, 5, 6, 7]]).sum(1) + start, (1 << 31) - 1).astype(U32)
    parts = {"annotations": "OpDecorate %pairs ArrayStride 8", "declarations": declarations}
    return case(body, a, expected, capabilities="Int8 LongVectorEXT DotProduct DotProductInputAll", **parts)


CASES = {
    f"untyped {each.__name__}": each
    for each in (punning, structs, other_storage, copies, comparisons, matrices, addresses, descriptor_arrays)
}
