"""Images through info, extract, record, diff, minimize, report and export."""

import base64
import re
import struct
import zlib
from dataclasses import replace

import numpy as np

from image_dispatches import CASES, dispatch, filtered, mip_levels, mirror, numbers
from report.conftest import reproduce  # noqa: F401
from support import tracetool, tracetool_json
from tracetool import Trace, open_trace, write_trace
from tracetool.trace.build import Texels
from tracetool.trace.data import InMemory
from tracetool.trace.model import Recorder
from tracetool.workflows.export import export
from validation import validation_environment, validation_messages


def stored(folder, *dispatches, name="t"):
    write_trace(Trace(dispatches), folder / name)
    return folder / name


def decoded(png):
    width, height = struct.unpack(">II", png[16:24])
    rows = np.frombuffer(zlib.decompress(png[41:-16]), np.uint8).reshape(height, -1)
    return rows[:, 1:].reshape(height, width, 3)


def test_info_names_images_and_samplers(tmp_path):
    _, described = tracetool_json("info", stored(tmp_path, mip_levels()))
    words = "8×4 R32G32B32A32_SFLOAT 2d-array image, layers 0-1, levels 0-2 with a nearest clamp-to-edge sampler"
    assert [each.get("texels") for each in described["dispatches"][0]["buffers"]] == [words, None]
    assert "combined image sampler, 8×4" in tracetool("info", tmp_path / "t", "--dispatch", 0).stdout


def test_extract_gives_an_array_of_a_level_or_a_picture(tmp_path):
    trace = stored(tmp_path, mip_levels(), mirror())
    tracetool("extract", trace, "--dispatch", 0, "--binding", 0, "--level", 1, "-o", tmp_path / "a.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), numbers((2, 2, 4, 4)) + 1, strict=True)
    tracetool("extract", trace, "--dispatch", 1, "--binding", 1, "-o", tmp_path / "a.png")
    picture = decoded((tmp_path / "a.png").read_bytes())
    np.testing.assert_array_equal(picture, numbers((3, 5, 4), "u1", 100)[:, ::-1, :3])
    done = tracetool("extract", trace, "--dispatch", 0, "--binding", 0, "--level", 3, "-o", tmp_path / "b.npy")
    assert done.returncode == 2 and "has no level 3" in done.stderr


def test_record_stores_what_the_device_wrote(tmp_path):
    misused = tuple(replace(each, misuse=("layout",)) for each in mirror().buffers)
    trace = stored(tmp_path, replace(mirror(), buffers=misused).with_recording({}, None))
    assert tracetool("record", trace, "-o", tmp_path / "r", "--device", "lavapipe").returncode == 0
    [recorded] = open_trace(tmp_path / "r").dispatches
    np.testing.assert_array_equal(recorded.array(1), mirror().array(1), strict=True)
    assert [each.buffers[0].misuse for each in (open_trace(trace).dispatches[0], recorded)] == [("layout",), ()]


def test_diff_blames_the_host_for_another_sampler(tmp_path):
    first = filtered()
    image = replace(first.buffers[0], sampler=replace(first.buffers[0].sampler, mag_filter="nearest"))
    second = replace(first, buffers=(image, first.buffers[1]))
    second = second.with_recording({1: InMemory(first.array(0).astype("f4"))}, None)
    _, result = tracetool_json("diff", stored(tmp_path, first), stored(tmp_path, second, name="u"))
    found = result["first_difference"]
    assert (found["index"], found["cause"]) == (0, "host")
    assert [(each["first"], each["second"]) for each in found["differences"]] == [("linear", "nearest")]


def with_a_wrong_texel():
    """A copy of a 16×12 photograph, recorded on a device that got the texel (5, 2) wrong."""
    photograph = numbers((12, 16, 4), "u1", 100) + 100
    source = """layout(binding = 0, rgba8ui) uniform readonly uimage2D a;
    layout(binding = 1, rgba8ui) uniform writeonly uimage2D b;
    void main() { imageStore(b, P.xy, imageLoad(a, P.xy)); }"""
    recorded = photograph.copy()
    recorded[2, 5, 1] = 0
    images = [Texels(each, "R8G8B8A8_UINT") for each in (photograph, 0 * photograph)]
    return replace(dispatch(source, (16, 12), images, {1: recorded}), recorder=Recorder("Some GPU"))


def test_the_report_crops_the_images_and_shows_them(tmp_path):
    status, result = tracetool_json("report", stored(tmp_path, with_a_wrong_texel()), "-o", tmp_path / "out")
    assert (status, result["verdict"]) == (0, "mismatch")
    [cut] = open_trace(tmp_path / "out/trace.zip").dispatches
    assert [each.image.extent_of() for each in cut.buffers] == [(16, 3, 1)] * 2
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "texel (5, 2), channel 1" in page and "input images of trace.zip" in page
    pictures = [decoded(base64.b64decode(each)) for each in re.findall('base64,(.*?)"', page)]
    whole, expected, actual, wrong, source = pictures
    # Of the rows that were cut, only marks are shown.
    assert len(np.unique(whole.reshape(-1, 3), axis=0)) == 2 and len(whole) > len(expected) == len(actual) == 3
    assert "They list none of its values" in page
    assert np.argwhere(expected != actual).tolist() == [[2, 5, 1]]
    assert np.argwhere(wrong[..., 0] == 255).tolist() == [[2, 5]]
    assert np.argwhere(source.any(-1)).tolist() == [[2, 5]]


def test_a_report_without_the_values_shows_only_where_they_are_wrong():
    from tracetool.devices.base import Execution
    from tracetool.verdict.comparison import CompareOptions
    from tracetool.verdict.judge import judge
    from tracetool.workflows.report.pictures import output_pictures

    wrong = with_a_wrong_texel()
    [compared] = judge(wrong, Execution.recorded(wrong), CompareOptions("reference")).views
    [picture] = output_pictures(compared, with_values=False)
    assert picture.values == 0 and len(np.unique(decoded(base64.b64decode(picture.png)).reshape(-1, 3), axis=0)) == 2


def test_an_exported_program_gives_numpys_answers_and_is_valid_vulkan(tmp_path, reproduce):  # noqa: F811
    export(Trace(tuple(make() for make in CASES.values())), tmp_path / "out")
    done = reproduce(tmp_path / "out", env=validation_environment(tmp_path, shader_accesses=True))
    assert (done.returncode, done.stdout.count("\n  right\n")) == (0, len(CASES)), done.stdout
    assert validation_messages(done.stdout) == []
