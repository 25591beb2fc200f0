from dataclasses import replace

import numpy as np
import pytest

from chain_cases import COUNT, Application
from runs.test_two_runs import affine
from support import glsl_kernel, tracetool, tracetool_json
from tracetool import Trace, build_dispatch, info, write_trace
from tracetool.elements import ELEMENT_TYPES


def marks(app):
    return [(each.index, mark.kind) for each in info(app.trace, values=True).dispatches for mark in each.marks]


def repeated(expression, function, start, count=30):
    app = Application()
    x, y = app.buffer(start), app.buffer()
    with np.errstate(all="ignore"):
        for _ in range(count):
            app.dispatch(expression, function, x, y)
            x, y = y, x
    return app


def test_steady_growth_is_marked_once_and_a_steady_run_never():
    assert marks(repeated("3.0 * x[i]", lambda x: 3 * x, 1)) == [(9, "explosion")]  # 3⁹ is the first above 10⁴.
    assert marks(repeated("x[i] + 1.0", lambda x: x + 1, 1e7)) == []


def test_nan_and_infinity_are_marked_where_they_are_made():
    assert marks(repeated("sqrt(x[i] - 1.0)", lambda x: np.sqrt(x - 1), 2)) == [(2, "nan")]
    assert marks(repeated("1.0 / (x[i] - 1.0)", lambda x: 1 / (x - 1), 2, count=3)) == [(1, "infinity")]
    assert marks(repeated("2.0 * x[i]", lambda x: 2 * x, [-np.inf, *[0] * (COUNT - 1)], count=3)) == []


@pytest.mark.parametrize("count", [8, 70_000])
@pytest.mark.parametrize("name", ["f16", "bf16", "e5m2", "f32"])
def test_ranges_are_those_of_the_finite_elements(name, count):
    before = np.zeros(count, ELEMENT_TYPES[name].dtype)
    before[0] = 64
    after = before.copy()
    after[1:6] = [-3, 0.5, np.nan, np.nan, -np.inf]
    dispatch = build_dispatch(affine().kernel, (1, 1, 1), [before], {0: after})
    [values] = info(Trace((dispatch,)), values=True).dispatches[0].values
    found = [
        (each.count, each.min, each.max, each.nan, each.infinity)
        for each in (values.before, values.after, values.changed)
    ]
    assert found == [(count, 0, 64, 0, 0), (count, -3, 64, 2, 1), (5, -3, 0.5, 2, 1)]


@pytest.mark.parametrize(
    ("value", "expected"), [("w[0] + 0x3fc00000", 0x3FC00000), ("floatBitsToUint(uintBitsToFloat(w[0]) + 1.5)", 1.5)]
)
def test_floats_in_words(value, expected):
    kernel = glsl_kernel(
        f"#version 450\nlayout(binding = 0) buffer W {{ uint w[]; }}; void main() {{ w[0] = {value}; }}"
    )
    dispatch = build_dispatch(kernel, (1, 1, 1), [np.zeros(1, "u4")], {0: np.float32([1.5]).view("u4")})
    assert info(Trace((dispatch,)), values=True).dispatches[0].values[0].after.max == expected


def test_one_dispatch_in_full(tmp_path):
    write_trace(Trace((affine(), replace(affine(2.5, np.nan), name="second\x1b"))), tmp_path / "t")
    status, document = tracetool_json("info", tmp_path / "t", "--dispatch", 1)
    [dispatch] = document["dispatches"]
    pushed = [(each["name"], each["offset"], each["value"]) for each in dispatch["detail"]["push_constants"]]
    assert (status, pushed) == (0, [("first", 0, 0), ("bias.x", 8, 0), ("bias.y", 12, "nan")])
    assert dispatch["detail"]["constants"] == [
        {"id": 3, "name": "SCALE", "type": "f32", "value": 2.5, "specialized": True}
    ]
    printed = tracetool("info", tmp_path / "t", "--dispatch", 1).stdout
    assert "SCALE" in printed and "bias.y" in printed and "\x1b" not in printed
    assert "dispatch 1 (second\\x1b): NaN: writes 1 NaN" in tracetool("info", tmp_path / "t", "--values").stdout
    assert tracetool("info", tmp_path / "t", "--dispatch", 2).returncode == 2


def test_a_dispatch_without_a_label_is_named_by_its_source_file(tmp_path):
    (tmp_path / "scale.comp").write_text(
        "#version 450\nlayout(binding = 0) buffer X { float x; }; void main() { x *= 2; }"
    )
    entry = "shader: scale.comp, groups: [1], buffers: [{binding: 0, size: 4}]"
    (tmp_path / "trace.yaml").write_text(f"format: 1\ndispatches: [{{{entry}}}, {{name: mine, {entry}}}]")
    assert [each["name"] for each in tracetool_json("info", tmp_path)[1]["dispatches"]] == ["scale.comp", "mine"]
