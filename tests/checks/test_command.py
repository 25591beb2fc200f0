from dataclasses import replace

import numpy as np

from checks.cases import counting, dispatch, zeros
from support import gemm, tracetool, tracetool_json
from tracetool.trace.model import Trace
from tracetool.trace.writer import write_trace

NO_VULKAN = {"VK_DRIVER_FILES": "/nonexistent"}


def test_a_clean_trace_needs_no_vulkan(tile):
    status, document = tracetool_json("check", tile, env=NO_VULKAN)
    [result] = document["dispatches"]
    assert (status, result["findings"], result["blame"], result["executed"]) == (0, [], "none", "reference")


def test_a_device(tile):
    status, document = tracetool_json("check", tile, "--device", "lavapipe")
    [result] = document["dispatches"]
    assert (status, result["blame"], result["executed"]) == (0, "none", "native") and "llvmpipe" in result["device"]


def test_a_wrong_expectation_shows_its_pattern(tile):
    expected = np.load(tile / "d.npy")
    expected[3] += 100
    np.save(tile / "d.npy", expected)
    done = tracetool("check", tile)
    assert done.returncode == 1 and "row 3; a constant offset" in done.stdout and "names no device" in done.stdout


def test_any_finding_exits_1(tmp_path):
    body = "MAT_C(float, 8) m; coopMatLoad(m, a, 1, 8, ROWS); coopMatStore(m, b, 0, 8, ROWS);"
    work = replace(dispatch(body, counting(65), zeros(64), expected=counting(65)[1:]), name="\x1b[2Jcopy")
    write_trace(Trace((gemm(), work, work, work)), tmp_path / "t.zip")
    status, document = tracetool_json("check", tmp_path / "t.zip")
    assert (status, document["verdict"]) == (1, "identical")
    assert [each["blame"] for each in document["dispatches"]] == ["none", "shader", "shader", "shader"]
    [finding] = document["dispatches"][1]["findings"]
    assert finding["kind"] == "misaligned" and finding["address"] == {"object": "binding 0", "offset": 4}

    done = tracetool("check", tmp_path / "t.zip")
    assert done.returncode == 1 and "\x1b" not in done.stdout
    assert "misaligned at shader.comp:1" in done.stdout and "likewise in 2 later dispatches" in done.stdout
    assert tracetool_json("check", tmp_path / "t.zip", "--jobs", "2") == (status, document)
