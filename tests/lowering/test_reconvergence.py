"""Subgroup uniform control flow, which lavapipe lacks."""

import numpy as np
import pytest

from spirv_tools import run_tool
from tracetool import Kernel, Shader, build_dispatch, glsl_shader
from tracetool.devices.base import RunOptions
from tracetool.spirv.validation import validate

SOURCE = """#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_EXT_subgroup_uniform_control_flow : require
layout(local_size_x = 64) in;
layout(binding = 0) buffer Sums { uint sums[]; };
void main() [[subgroup_uniform_control_flow]] {
    if (gl_SubgroupID % 2 == 0) return;
    uint turns = 0;
    while (turns < gl_SubgroupInvocationID % 3) turns++;
    sums[gl_LocalInvocationIndex] = subgroupAdd(turns);
}"""
UNNAMED_JOIN = """
    OpCapability Shader  OpExtension "SPV_KHR_subgroup_uniform_control_flow"  OpMemoryModel Logical GLSL450
    OpEntryPoint GLCompute %main "main" %index  OpExecutionMode %main LocalSize 8 1 1
    OpExecutionMode %main SubgroupUniformControlFlowKHR  OpDecorate %index BuiltIn LocalInvocationIndex
    %void = OpTypeVoid  %bool = OpTypeBool  %u32 = OpTypeInt 32 0  %two = OpConstant %u32 2
    %input = OpTypePointer Input %u32  %index = OpVariable %input Input
    %procedure = OpTypeFunction %void  %main = OpFunction %void None %procedure  %start = OpLabel
    %i = OpLoad %u32 %index  %few = OpULessThan %bool %i %two
    OpSelectionMerge %end None  OpBranchConditional %few %left %right
    %left = OpLabel  OpBranch %join  %right = OpLabel  OpBranch %join  %join = OpLabel  OpBranch %end
    %end = OpLabel  OpReturn  OpFunctionEnd"""


@pytest.mark.parametrize("lanes", [4, 8, 32])
def test_a_subgroup_reconverges_while_the_workgroup_does_not(lavapipe, lanes):
    work = build_dispatch(Kernel(glsl_shader(SOURCE), subgroup_size=lanes), (1, 1, 1), [np.zeros(64, np.uint32)])
    execution = lavapipe.run(work)
    assert (execution.status, execution.executed) == ("ok", "lowered"), execution.reason
    expected = np.arange(64) // lanes % 2 * (np.arange(lanes) % 3).sum()
    assert np.array_equal(execution.outputs[0].read().view(np.uint32), expected)
    lowered = lavapipe.route(work, RunOptions()).dispatch.kernel.shader
    assert "MaximallyReconvergesKHR" in lowered.module.entry_point("main").modes
    assert validate(lowered.code).status == "valid"


def test_control_flow_that_maximal_reconvergence_forbids(lavapipe):
    shader = Shader(run_tool("spirv-as", UNNAMED_JOIN.encode(), "--target-env", "spv1.3"))
    execution = lavapipe.run(build_dispatch(Kernel(shader), (1, 1, 1), []))
    assert execution.status == "unsupported" and "joins paths" in execution.reason
