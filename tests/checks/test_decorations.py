"""Decorations that no GLSL gives: promises of uniformity, and a pointer's stride where memory has no layout."""

import numpy as np
import pytest

from checks.cases import checked, kinds
from spirv_tools import run_tool
from tracetool import Kernel, RunOptions, Shader, build_dispatch, open_device

LANES = np.arange(16, dtype=np.uint32)


def assembled(annotations, body, expected):
    """`body` makes %x from the invocation's index %i, in two subgroups. It may use the shared array %tile."""
    text = f"""
        OpCapability Shader  OpCapability VariablePointers  OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %main "main" %index %out %tile  OpExecutionMode %main LocalSize 16 1 1
        OpDecorate %index BuiltIn LocalInvocationIndex  OpDecorate %out DescriptorSet 0  OpDecorate %out Binding 0
        OpDecorate %words ArrayStride 4  OpDecorate %block Block  OpMemberDecorate %block 0 Offset 0
        {annotations}
        %void = OpTypeVoid  %u32 = OpTypeInt 32 0
        {" ".join(f"%c{each} = OpConstant %u32 {each}" for each in (0, 1, 2, 3, 8, 16, 264))}
        %words = OpTypeRuntimeArray %u32  %block = OpTypeStruct %words  %row = OpTypeArray %u32 %c16
        %to_block = OpTypePointer StorageBuffer %block  %to_word = OpTypePointer StorageBuffer %u32
        %to_row = OpTypePointer Workgroup %row  %to_shared = OpTypePointer Workgroup %u32
        %input = OpTypePointer Input %u32  %index = OpVariable %input Input
        %out = OpVariable %to_block StorageBuffer  %tile = OpVariable %to_row Workgroup
        %procedure = OpTypeFunction %void  %main = OpFunction %void None %procedure  %start = OpLabel
        %i = OpLoad %u32 %index
        {body}
        %target = OpAccessChain %to_word %out %c0 %i  OpStore %target %x
        OpReturn OpFunctionEnd"""
    kernel = Kernel(Shader(run_tool("spirv-as", text.encode(), "--target-env", "spv1.4")), subgroup_size=8)
    return build_dispatch(kernel, (1, 1, 1), [np.zeros(16, np.uint32)], {0: expected})


def quotient(annotation, divisor):
    return assembled(annotation, f"%x = OpUDiv %u32 %i %c{divisor}", LANES // divisor)


def output_of(device, dispatch, **options):
    execution = device.run(dispatch, RunOptions(**options))
    assert execution.status == "ok", execution.reason
    return execution.outputs[0].read().view(np.uint32).tolist()


@pytest.mark.parametrize(
    ("annotation", "divisor", "holds"),
    [
        ("OpDecorate %x Uniform", 8, True),
        ("OpDecorate %x Uniform", 2, False),
        ("OpDecorateId %x UniformId %c3", 8, True),
        ("OpDecorateId %x UniformId %c2", 16, True),
        ("OpDecorateId %x UniformId %c2", 8, False),
    ],
)
def test_a_promise_of_uniformity(annotation, divisor, holds):
    result = checked(quotient(annotation, divisor))
    assert (result.verdict, kinds(result)) == ("identical", set() if holds else {"non-uniform"})


def test_a_promise_that_cannot_be_watched_is_named():
    [unchecked] = checked(quotient("OpDecorateId %x UniformId %c1", 16)).unchecked
    assert "is uniform" in unchecked


def test_a_uniform_value_is_lowered(lavapipe):
    work = assembled("OpDecorateId %x UniformId %c3", "%x = OpUDiv %u32 %i %c8", LANES // 8)
    assert output_of(lavapipe, work, lower=True) == (LANES // 8).tolist()


def test_a_pointer_into_plain_shared_memory_steps_by_elements_whatever_its_stride(lavapipe):
    body = """
        %own = OpAccessChain %to_shared %tile %i  OpStore %own %i  OpControlBarrier %c2 %c2 %c264
        %first = OpAccessChain %to_shared %tile %c0  %half = OpUDiv %u32 %i %c2
        %stepped = OpPtrAccessChain %to_shared %first %half  %x = OpLoad %u32 %stepped"""
    work = assembled("OpDecorate %to_shared ArrayStride 8", body, LANES // 2)
    with open_device("reference") as reference:
        assert output_of(reference, work) == output_of(lavapipe, work) == (LANES // 2).tolist()
