from dataclasses import replace

import numpy as np
import pytest

from image_dispatches import CASES, mirror, numbers, sample
from support import tracetool
from tracetool import Trace, write_trace
from tracetool.devices.base import RunOptions
from tracetool.trace.build import Texels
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
