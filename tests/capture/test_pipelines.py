"""What a pipeline becomes, for devices and shaders that lavapipe cannot show."""

import pytest
from msgspec.structs import replace

from support import glsl_kernel
from tracetool.capture import protocol
from tracetool.capture.pipelines import Pipeline

DEVICE = protocol.Device(
    b"",
    b"",
    b"",
    0,
    0,
    0,
    False,
    64,
    32,
    64,
    [],
    frozenset(),
    None,
    None,
    frozenset({"robustBufferAccess"}),
    [b"VK_KHR_cooperative_matrix"],
)
EMPTY = "#version 460\nvoid main() {}"


def pipeline(source=EMPTY, device=DEVICE, minor=3, **changes):
    code = bytearray(glsl_kernel(source).shader.code)
    code[5] = minor
    compiling = protocol.Compiling(1, bytes(code), b"main", [], 0, False, False, 0, 0, 0, ())
    return Pipeline(replace(compiling, **changes), device)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, 64),
        ({"required_subgroup_size": 32}, 32),
        ({"allows_varying_subgroups": True}, None),
        ({"minor": 6}, None),
        ({"minor": 6, "required_subgroup_size": 32}, 32),
        ({"minor": 6, "device": replace(DEVICE, min_subgroup_size=64)}, 64),
    ],
)
def test_the_subgroup_size_is_the_one_that_the_dispatch_must_have_had(options, size):
    assert pipeline(**options).kernel.subgroup_size == size


def test_a_pipeline_can_switch_off_the_robustness_of_its_device():
    assert pipeline().kernel.robust == {"buffers"}
    assert pipeline(storage_robustness=1, uniform_robustness=1).kernel.robust == set()


def test_the_flag_for_64_bit_indexing_is_kept():
    assert pipeline(indexing_64bit=True).kernel.has_64bit_indexing and not pipeline().kernel.has_64bit_indexing


def test_an_acceleration_structure_is_refused():
    source = """#version 460
    #extension GL_EXT_ray_query : require
    layout(binding = 2) uniform accelerationStructureEXT scene;
    void main() { rayQueryEXT ray; rayQueryInitializeEXT(ray, scene, 0, 255, vec3(0), 0.0, vec3(1), 1.0); }"""
    assert "an acceleration structure at set 0 binding 2" in pipeline(source).why_unsupported


def test_a_pipeline_without_spirv_is_listed_if_it_might_be_cooperative():
    assert pipeline(code=b"").is_cooperative and "without SPIR-V" in pipeline(code=b"").why_unsupported
    assert not pipeline(code=b"", device=replace(DEVICE, extensions=[])).is_cooperative


def test_a_damaged_shader_is_refused_and_left_out():
    damaged = pipeline(code=glsl_kernel(EMPTY).shader.code[:-12])
    assert damaged.kernel is None and "cannot be read" in damaged.why_unsupported
