from dataclasses import replace

import numpy as np
import pytest

from image_dispatches import CASES, mirror, numbers, sample
from support import glsl_kernel, tracetool
from tracetool import Trace, write_trace
from tracetool.devices.base import RunOptions
from tracetool.trace.build import Texels, build_dispatch
from tracetool.trace.images import Sampler
from validation import validation_environment, validation_messages


def assert_gives_the_recording(device, dispatch):
    execution = device.run(dispatch, RunOptions())
    assert execution.status == "ok", execution.reason
    for index, expected in dispatch.recording.items():
        np.testing.assert_array_equal(execution.outputs[index].read(), expected.read())


@pytest.mark.parametrize("name", CASES)
def test_lavapipe_computes_what_numpy_does(lavapipe, name):
    assert_gives_the_recording(lavapipe, CASES[name]())


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_a_gpu_computes_what_numpy_does(gpu, name):
    assert_gives_the_recording(gpu, CASES[name]())


def test_replay_is_valid_vulkan_and_reuses_images(tmp_path):
    write_trace(Trace(tuple(make() for make in CASES.values()) * 2), tmp_path / "t")
    environment = validation_environment(tmp_path, shader_accesses=True)
    done = tracetool("replay", tmp_path / "t", "--device", "lavapipe", "--exact", env=environment)
    assert done.returncode == 0, done.stdout
    assert validation_messages(done.stderr) == []


def test_texels_of_twelve_bytes(lavapipe):
    row = numbers((1, 5, 3))
    texels = Texels(row, "R32G32B32_SFLOAT", sampler=Sampler())
    dispatch = sample("sampler2D", "texelFetch(t, P.xy, 0)", texels, [(*each, 1) for each in row[0]])
    assert_gives_the_recording(lavapipe, dispatch)


def test_the_block_of_a_compressed_format(lavapipe):
    red_then_blue = np.array([0x00, 0xF8, 0x1F, 0x00, 0b0100, 0, 0, 0], "u1").reshape(1, 1, 8)
    texels = Texels(red_then_blue, "BC1_RGB_UNORM_BLOCK", sampler=Sampler())
    expected = [(1, 0, 0, 1), (0, 0, 1, 1)]
    assert_gives_the_recording(lavapipe, sample("sampler2D", "texelFetch(t, P.xy, 0)", texels, expected))


def wide():
    texels = Texels(np.zeros((1, 1 << 17), "u1"), "R8_UNORM", sampler=Sampler())
    return sample("sampler2D", "texelFetch(t, P.xy, 0)", texels, [0] * 4)


def filtered_integers():
    texels = Texels(numbers((2, 2), "u4"), "R32_UINT", sampler=Sampler("linear"))
    return sample("usampler2D", "textureLod(t, vec2(0), 0)", texels, [0] * 4)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: mirror("R8G8B8A8_SRGB"), "R8G8B8A8_SRGB lacks the format feature STORAGE_IMAGE, for binding 0"),
        (filtered_integers, "lacks the format feature SAMPLED_IMAGE_FILTER_LINEAR"),
        (wide, "limit for the width of a 2D image of R8_UNORM"),
        (lambda: replace(mirror(), buffers=tuple(replace(each, image=None) for each in mirror().buffers)), "a buffer"),
    ],
)
def test_what_the_device_lacks_is_named(lavapipe, make, reason):
    execution = lavapipe.run(make(), RunOptions(native=True))
    assert (execution.status, reason in execution.reason) == ("unsupported", True), execution.reason


def test_a_null_image_and_an_array_with_a_gap(lavapipe):
    row = numbers((1, 2, 4))
    texels = Texels(row, "R32G32B32A32_SFLOAT", sampler=Sampler())
    whole = sample("sampler2D[3]", "texelFetch(t[2], P.xy, 0) + textureSize(t[0], 0).x", texels, row)
    image, result = whole.buffers
    null = replace(image, size=0, shape=None, image=None)
    assert_gives_the_recording(lavapipe, replace(whole, buffers=(null, replace(image, element=2), result)))


def test_lowering_passes_images_through(lavapipe):
    a, b = numbers((2, 16, 16), "f2", 4)
    source = """#version 460
    #extension GL_KHR_cooperative_matrix : require
    #extension GL_KHR_memory_scope_semantics : require
    #extension GL_EXT_shader_explicit_arithmetic_types : require
    #define Tile(type, use) coopmat<type, gl_ScopeSubgroup, 16, 16, use>
    layout(local_size_x = 32) in;
    layout(binding = 0) uniform sampler2D a; layout(binding = 1) buffer B { float16_t b[]; };
    layout(binding = 2, r32f) uniform writeonly image2D d;
    shared float16_t left[256]; shared float product[256];
    #define EACH for (int n = int(gl_LocalInvocationIndex); n < 256; n += 32)
    void main() {
        EACH left[n] = float16_t(texelFetch(a, ivec2(n % 16, n / 16), 0).r);
        barrier();
        Tile(float16_t, gl_MatrixUseA) x; coopMatLoad(x, left, 0, 16, 0);
        Tile(float16_t, gl_MatrixUseB) y; coopMatLoad(y, b, 0, 16, 0);
        coopMatStore(coopMatMulAdd(x, y, Tile(float, gl_MatrixUseAccumulator)(0)), product, 0, 16, 0);
        barrier();
        EACH imageStore(d, ivec2(n % 16, n / 16), vec4(product[n]));
    }"""
    d = a.astype("f4") @ b.astype("f4")
    arrays = [Texels(a, "R16_SFLOAT", sampler=Sampler()), b, Texels(0 * d, "R32_SFLOAT")]
    dispatch = build_dispatch(glsl_kernel(source, subgroup_size=32), (1, 1, 1), arrays, {2: d})
    assert lavapipe.run(dispatch, RunOptions()).executed == "lowered"
    assert_gives_the_recording(lavapipe, dispatch)


@pytest.mark.parametrize("command", ["compile", "bench"])
def test_commands_that_judge_nothing(tmp_path, command):
    write_trace(Trace((mirror(), CASES["separate_sampler"](), CASES["uniform_texel_buffer"]())), tmp_path / "t")
    done = tracetool(command, tmp_path / "t", "--device", "lavapipe")
    assert done.returncode == 0 and "unsupported" not in done.stdout, done.stdout
