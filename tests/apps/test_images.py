"""Real applications that keep their data in images: every dispatch is recorded, replays and is judged."""

import sys

import pytest

import tracetool
from apps.real import HERE
from tracetool import toolchain

pytestmark = pytest.mark.apps

FFMPEG = "ffmpeg ==9.0.2"


def captured(command, folder, device="lavapipe"):
    result = tracetool.capture_trace(command, folder / "t", tracetool.CaptureOptions(all=True), device=device)
    assert result.exit_code == 0, result
    trace = tracetool.open_trace(folder / "t")
    assert any(buffer.image for each in trace.dispatches for buffer in each.buffers)
    return trace


def findings_of(trace, device):
    """By dispatch, if it has any."""
    for chain in (False, True):
        assert tracetool.replay(trace, device, chain=chain).verdict == "identical"
    checked = tracetool.check(trace).dispatches
    assert {each.verdict for each in checked} <= {"identical", "match", "inconclusive"}
    assert all(each.findings for each in checked if each.verdict == "inconclusive")
    return {each.index: sorted({one.kind for one in each.findings}) for each in checked if each.findings}


@pytest.mark.parametrize("program", ["slang_textures.py", "litert_convolution.py"])
def test_no_findings(tmp_path, lavapipe, program):
    assert findings_of(captured([sys.executable, HERE / program], tmp_path), lavapipe) == {}


@pytest.mark.gpu
def test_slangpy_on_a_gpu(tmp_path, gpu):
    assert findings_of(captured([sys.executable, HERE / "slang_textures.py"], tmp_path, None), gpu) == {}


def ffmpeg(filters):
    device = ["-init_hw_device", "vulkan=v:0", "-filter_hw_device", "v"]
    frames = ["-f", "lavfi", "-i", "testsrc2=s=48x32:r=2:d=1"]
    graph = ["-vf", f"format=yuv420p,hwupload,{filters},hwdownload,format=yuv420p", "-f", "null", "-"]
    return [toolchain.install(FFMPEG) / "bin/ffmpeg", "-loglevel", "error", *device, *frames, *graph]


def test_ffmpeg_scales_and_flips(tmp_path, lavapipe):
    assert findings_of(captured(ffmpeg("scale_vulkan=32:24,hflip_vulkan"), tmp_path), lavapipe) == {}


def test_ffmpeg_has_no_barrier_between_the_two_passes_of_its_blur(tmp_path):
    checked = tracetool.check(captured(ffmpeg("gblur_vulkan"), tmp_path)).dispatches
    assert [any(one.kind == "hazard" for one in each.findings) for each in checked] == [False, True] * 2
