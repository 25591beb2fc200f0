"""The feature filter, on what real devices report."""

import pickle
from dataclasses import replace

import pytest

from device_cases import IN_AND_OUT, aliased, descriptor_array, kernel, passes, scale
from support import gemm, glsl_kernel
from tracetool.devices.base import RunOptions
from tracetool.devices.select import open_device
from tracetool.devices.vulkan.feature_filter import plan_for, why_unsupported
from tracetool.trace.data import Zeros
from tracetool.trace.model import Buffer, Dispatch, Memory


def only(body, **state):
    return Dispatch(kernel(body, **state), (1, 1, 1))


def sized(sizes):
    return Dispatch(glsl_kernel(f"#version 460\nlayout({sizes}) in; void main() {{}}"), (1, 1, 1))


def with_kernel(dispatch, **state):
    return replace(dispatch, kernel=replace(dispatch.kernel, **state))


def with_input(size):
    dispatch = scale()
    memories = (Memory(Zeros(size)), dispatch.memories[1])
    return replace(dispatch, memories=memories, buffers=(Buffer(0, 0, 0, 0, size), dispatch.buffers[1]))


def without(device, feature):
    return replace(device, features=device.features - {feature})


def with_properties(device, **properties):
    return replace(device, properties={**device.properties, **properties})


REFUSED = {
    "268,435,456 bytes of arrays": lambda: only("shared uint n; void main() { uint s[1 << 26]; s[n] = 1; n = s[7]; }"),
    "subgroups of 32 lanes; the device's have 8": lambda: gemm(lanes=32),
    "needs full subgroups, but its workgroup is 4 wide": lambda: with_kernel(gemm(lanes=4), subgroup_size=None),
    "lacks VK_KHR_shader_bfloat16": lambda: gemm(inputs="bf16"),
    "no 8×8×8 f32·f32+f32→f32 product": lambda: gemm(inputs="f32"),
    "no 4×8×8 f16·f16+f32→f32 product; for these types it has 8×8×8": lambda: gemm(tile=(4, 8, 8)),
    "2,048 invocations; the device's maxComputeWorkGroupInvocations is 1,024": lambda: sized(
        "local_size_x = 64, local_size_y = 32"
    ),
    "70,000 groups in y": lambda: replace(scale(), groups=(1, 70_000, 1)),
    "65,536 groups in z": lambda: replace(scale(), base_group=(0, 0, 65_535)),
    "1,048,576 bytes of shared memory": lambda: only("shared uint s[262144]; void main() { s[I] = 1; }"),
    "push constants have 1,024 bytes": lambda: only(
        "layout(push_constant) uniform P { uint p[256]; }; shared uint s; void main() { s = p[I]; }"
    ),
    "binding 0 has 2,147,483,648 bytes; the device's maxStorageBufferRange": lambda: with_input(2**31),
    "needs 41 descriptor sets": lambda: only(
        "layout(set = 40, binding = 0) buffer B { uint b; }; void main() { b = 1; }"
    ),
    "which has no storage image": lambda: only(
        "layout(binding = 0, r32f) uniform image2D i; void main() { imageStore(i, ivec2(0), vec4(0)); }"
    ),
    "binding 0 of set 0, which has no buffer": lambda: only(IN_AND_OUT + "void main() { b[0] = a[0]; }"),
    "maxPerStageDescriptorStorageBuffers": lambda: descriptor_array(50_000_000),
    "minStorageBufferOffsetAlignment": lambda: replace(
        aliased(), buffers=(Buffer(0, 0, 0, 0, 512), Buffer(0, 1, 0, 4, 256))
    ),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refuses_with_the_reason(lavapipe, reason):
    execution = lavapipe.run(REFUSED[reason](), RunOptions(native=True))
    assert execution.status == "unsupported"
    assert reason in execution.reason


def test_a_driver_without_matrices():
    with open_device("lavapipe@25.3.5") as device:
        assert "lacks VK_KHR_cooperative_matrix" in device.run(gemm(), RunOptions(native=True)).reason
        assert "lacks VK_KHR_cooperative_matrix" in why_unsupported(
            pickle.loads(pickle.dumps(device.capabilities)), gemm()
        )


def test_another_subgroup_size_only_where_nothing_can_tell(lavapipe):
    blind = with_kernel(scale(), subgroup_size=32, full_subgroups=True)
    assert passes(blind, lavapipe.run(blind))
    for body in (
        "#extension GL_KHR_shader_subgroup_basic : require\nshared uint s; void main() { s = gl_SubgroupSize; }",
        "#extension GL_KHR_memory_scope_semantics : require\n"
        "void main() { controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, 0, 0); }",
    ):
        assert "32 lanes" in why_unsupported(lavapipe.capabilities, only(body, subgroup_size=32))
        assert why_unsupported(lavapipe.capabilities, only(body, subgroup_size=8)) is None


def test_a_device_with_several_subgroup_sizes_is_given_one(lavapipe):
    device = with_properties(lavapipe.capabilities, minSubgroupSize=8, maxSubgroupSize=32, subgroupSize=32)
    assert plan_for(device, gemm(lanes=16)).subgroup_size == 16
    assert plan_for(device, with_kernel(gemm(lanes=16), subgroup_size=None)).subgroup_size == 16
    assert "16 lanes" in why_unsupported(without(device, "subgroupSizeControl"), gemm(lanes=16))


def test_a_missing_class_of_subgroup_operations(lavapipe):
    adding = only(
        "#extension GL_KHR_shader_subgroup_arithmetic : require\nshared uint s; void main() { s = subgroupAdd(I); }"
    )
    assert why_unsupported(lavapipe.capabilities, adding) is None
    basic_only = with_properties(lavapipe.capabilities, subgroupSupportedOperations=1)
    assert "VK_SUBGROUP_FEATURE_ARITHMETIC_BIT" in why_unsupported(basic_only, adding)


def test_only_what_is_needed_is_enabled(lavapipe):
    device = lavapipe.capabilities
    plain = plan_for(device, scale()).needs
    assert not plain.extensions and not plain.robustness and "shaderFloat16" not in plain.features

    matrices = plan_for(device, gemm()).needs
    assert matrices.extensions == {"VK_KHR_cooperative_matrix"}
    assert {"cooperativeMatrix", "vulkanMemoryModel", "shaderFloat16"} <= matrices.features
    assert "VK_NV_cooperative_matrix2" in plan_for(device, gemm(tile=(16, 8, 8))).needs.extensions
    assert "the feature shaderFloat16" in why_unsupported(without(device, "shaderFloat16"), gemm())

    robust = with_kernel(gemm(), robust=frozenset({"matrices"}))
    feature = "cooperativeMatrixRobustBufferAccess"
    assert feature in why_unsupported(without(device, feature), robust)


def test_a_scalar_layout_needs_its_feature(lavapipe):
    source = """#version 460
        #extension GL_EXT_scalar_block_layout : require
        layout(push_constant, LAYOUT) uniform P { vec3 p[2]; };
        shared float s;
        void main() { s = p[1].x; }"""
    scalar, standard = (
        Dispatch(glsl_kernel(source, defines={"LAYOUT": layout}), (1, 1, 1)) for layout in ("scalar", "std430")
    )
    older = without(lavapipe.capabilities, "scalarBlockLayout")
    assert why_unsupported(lavapipe.capabilities, scalar) is None and why_unsupported(older, standard) is None
    assert "lacks the feature scalarBlockLayout" in why_unsupported(older, scalar)


def test_atomics_need_the_feature_of_their_storage(lavapipe):
    source = """#version 460
#extension GL_EXT_shader_atomic_float : require
layout(binding = 0) buffer B { float sum; };
void main() { atomicAdd(sum, 1.0); }"""
    dispatch = Dispatch(glsl_kernel(source), (1, 1, 1), (Memory(Zeros(4)),), (Buffer(0, 0, 0, 0, 4),))
    assert why_unsupported(without(lavapipe.capabilities, "shaderSharedFloat32AtomicAdd"), dispatch) is None
    assert "shaderBufferFloat32AtomicAdd" in why_unsupported(
        without(lavapipe.capabilities, "shaderBufferFloat32AtomicAdd"), dispatch
    )


def test_widths_that_share_their_rounding_mode(lavapipe):
    source = """#version 460
#extension GL_EXT_spirv_intrinsics : require
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4467], 4462, 32);
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4468], 4463, 16);
void main() {}"""
    dispatch = Dispatch(glsl_kernel(source), (1, 1, 1))
    device = with_properties(lavapipe.capabilities, shaderRoundingModeRTEFloat32=1, shaderRoundingModeRTZFloat16=1)
    assert why_unsupported(with_properties(device, roundingModeIndependence=0), dispatch) is None
    assert "RoundingModeRTZ for another" in why_unsupported(
        with_properties(device, roundingModeIndependence=2), dispatch
    )
