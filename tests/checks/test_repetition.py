"""The reference does once what repeats in turns and workgroups. What differs in just one of them must still show."""

from dataclasses import replace

import numpy as np
import pytest

from checks.cases import checked, counting, dispatch, kinds, zeros
from support import gemm, tracetool
from tracetool.checks import nan
from tracetool.reference import Settings, evaluate, loop_records
from tracetool.trace.build import build_dispatch
from tracetool.trace.data import InMemory
from tracetool.trace.model import Trace
from tracetool.trace.writer import write_trace
from tracetool.workflows import check_jobs

TILE = "shared float tile[32];"
TURNS = "float sum = 0; for (uint k = 0; k < 12; k++) {{ {} }} b[I] = sum;"


def in_turns(body, a=None, groups=3):
    a = counting(256) if a is None else a
    return checked(dispatch(TURNS.format(body), a, zeros(16 * groups), shared=TILE, lanes=16, groups=groups))


@pytest.mark.parametrize(
    "body",
    [
        "tile[L] = a[k + L]; if (k != 9) barrier(); sum += tile[15 - L]; barrier();",
        "tile[L] = a[k + L]; barrier(); sum += tile[15 - L]; if (k != 9) barrier();",
        "tile[k == 9 && I == 40 ? 0 : L] = a[k + L]; barrier(); sum += tile[0]; barrier();",
        "tile[L] = a[k + L]; if (k != 9 || I < 32) barrier(); sum += tile[15 - L]; barrier();",
        "tile[L] = a[k + L]; if (k != 9) barrier(); else subgroupBarrier(); sum += tile[15 - L]; barrier();",
        "tile[0] = k == 9 ? a[L] : 1; barrier(); sum += tile[0]; barrier();",
    ],
)
def test_a_race_in_one_late_turn_is_found(body):
    assert "race" in kinds(in_turns(body))
    assert not kinds(in_turns(body.replace("9", "99")))


def test_an_index_out_of_bounds_in_one_late_pass_is_found():
    body = "for (uint j = 0; j < 4; j++) if (k == {} || L < 8) sum += a[j * 2 + L];"
    assert kinds(in_turns(body.format(9), counting(16))) == {"out-of-bounds"}
    assert not kinds(in_turns(body.format(99), counting(16)))


def test_workgroups_share_a_tile_only_while_they_write_the_same():
    body = "tile[L] = a[L]; barrier(); if (I == 19) tile[2] = -1; barrier(); b[I] = tile[7 - L];"
    expected = np.tile(counting(8)[::-1], 4)
    expected[21] = -1
    result = checked(dispatch(body, counting(8), zeros(32), shared=TILE, groups=4, expected=expected))
    assert (result.verdict, result.findings) == ("identical", ())


def test_a_workgroup_id_that_is_taken_apart():
    body = """uint tile = gl_WorkGroupID.x % 3, part = gl_WorkGroupID.x / 3;
        MAT_C(float, 8) m; coopMatLoad(m, a, tile * 64, 8, ROWS);
        coopMatStore(m * float(part + 1), b, gl_WorkGroupID.x * 64, 8, ROWS);"""
    expected = np.outer(counting(4), counting(192)).ravel()
    assert checked(dispatch(body, counting(192), zeros(768), groups=12, expected=expected)).verdict == "identical"


@pytest.mark.parametrize(
    ("loop", "depends"),
    [
        ("for (int i = 0; i < m.length(); i++) m[i] = min(m[i], 20.0);", False),
        ("for (int i = 1; i < m.length(); i++) m[i] = min(m[i], 20.0);", True),
        ("for (int i = 0; i < m.length(); i++) m[i] += float(i);", True),
        ("for (int i = 0; i < m.length(); i++) m[i] += float(L);", True),
        ("for (int i = 0; i < m.length(); i++) m[i] += 1.0; m[0] = 0;", True),
    ],
)
def test_a_loop_over_elements_needs_a_second_run_only_if_the_layout_shows(loop, depends):
    body = f"MAT_C(float, 8) m; coopMatLoad(m, a, 0, 8, ROWS); {loop} coopMatStore(m, b, 0, 8, ROWS);"
    work = dispatch(body, counting(64), zeros(64))
    evaluation = evaluate(work, Settings(tries_layout=True))
    assert evaluation.layout_may_matter == depends
    assert kinds(checked(work)) == ({"layout-dependent"} if depends else set())
    assert depends or np.array_equal(evaluation.outputs[1].read().view(np.float32), np.minimum(counting(64), 20))


@pytest.mark.parametrize(("value", "runs"), [("1 / (1 + exp(a[L] * 50))", 0), ("max(sqrt(-a[L]), 1)", 1)])
def test_only_what_may_make_a_nan_is_traced(monkeypatch, value, runs):
    flows, traced = [], nan.nan_flow
    monkeypatch.setattr(nan, "nan_flow", lambda *given: flows.append(traced(*given)) or flows[-1])
    assert not kinds(checked(dispatch(f"b[L] = {value};", counting(8), zeros(8)))) and len(flows) == runs


def test_a_failure_is_named_before_the_end(tmp_path):
    good = gemm()
    bad = good.with_recording({2: InMemory(np.ones(16 * 24, np.float32))}, None)
    write_trace(Trace((good, bad, good)), tmp_path / "trace")
    done = tracetool("check", tmp_path / "trace")
    assert done.returncode == 1
    assert done.stderr == "dispatch 1 (gemm): mismatch; details follow when all are checked\n"


def test_large_dispatches_get_a_job_each_and_the_memory_for_it(monkeypatch):
    asked = []
    monkeypatch.setattr(check_jobs, "default_jobs", lambda tasks, **terms: asked.append((tasks, terms)))
    small, large = (dispatch("b[I] = a[I];", counting(8), zeros(count)) for count in (8, 25 << 20))
    check_jobs.jobs_for([small] * 3)
    check_jobs.jobs_for([large] * 3)
    assert [tasks // terms["tasks_per_job"] for tasks, terms in asked] == [0, 3]
    assert asked[0][1]["memory_per_job"] < 500 << 20 and asked[1][1]["memory_per_job"] > 2000 << 20


NESTED = "float sum = 0; uint n = 0; for (uint k = 0; k < 12; k++) {{ {} }} b[I] = sum + n;"
SUMS = "float s[2] = {0, 0}; uint j = L & 1;"


@pytest.mark.parametrize(
    ("body", "turn"),
    [
        ("for (uint j = 0; j < 3; j++) sum += a[j + L];", lambda a, k, i: sum(a[i : i + 3])),
        # Data decide the trip count, a branch or an address.
        ("uint m = uint(a[k]); for (uint j = 0; j < m; j++) sum += a[j];", lambda a, k, i: sum(a[: a[k]])),
        ("for (uint j = 0; j < 3; j++) if (a[k] > 4) sum += a[j];", lambda a, k, i: sum(a[:3]) * (a[k] > 4)),
        ("for (uint j = 0; j < 3; j++) sum += a[uint(a[k]) + j];", lambda a, k, i: sum(a[a[k] : a[k] + 3])),
        (
            "for (uint j = 0; j < 9; j++) { if (a[k + j] > 4) break; sum++; }",
            lambda a, k, i: np.argmax([*(a[k:][:9] > 4), 1]),
        ),
        # A counter from outside does, in one late turn.
        ("uint m = 2; if (k == 9) m = 4; for (uint j = 0; j < m; j++) sum++;", lambda a, k, i: 4 if k == 9 else 2),
        ("uint j = 0; if (k == 9) j = 1; for (; j < 3; j++) sum += a[j];", lambda a, k, i: sum(a[k == 9 : 3])),
        ("if (k != 9 || L < 3) for (uint j = 0; j < 3; j++) sum++;", lambda a, k, i: 3 * (k != 9 or i < 3)),
        ("for (uint j = 0; j < L; j++) sum++;", lambda a, k, i: i),
        # Counters outlive the loop, or take data in.
        ("uint j = 0; for (; j < 3; j++) sum++; n += j;", lambda a, k, i: 6),
        ("for (uint j = 0; j < 3; j++) n++;", lambda a, k, i: 3),
        ("for (uint j = 0; j < 6; j++) { sum++; j += uint(a[k]); }", lambda a, k, i: -(-6 // (1 + a[k]))),
        ("uvec2 v = uvec2(0); for (uint j = 0; j < 3; j++) v[j & 1] += j; n += v.x;", lambda a, k, i: 2),
        # Sums in an array, whose index or other elements change between two additions.
        (f"{SUMS} s[j] += 1; s[j] += a[k]; sum += s[j];", lambda a, k, i: 1 + a[k]),
        (f"{SUMS} s[j] += 1; j ^= 1; s[j] += a[k]; sum += 3 * s[j] + s[j ^ 1];", lambda a, k, i: 1 + 3 * a[k]),
        (f"{SUMS} s[j] += 1; s[0] = 5; s[j] += 2; sum += s[j];", lambda a, k, i: 3 if i & 1 else 7),
        (f"{SUMS} s[j] += 1; sum += s[1]; s[j] += 2;", lambda a, k, i: i & 1),
        (f"{SUMS} s[j] += 1; s[j * 0] += 2; sum += s[0] + 8 * s[1];", lambda a, k, i: 10 if i & 1 else 3),
        # Temporaries are changed in part, or on one side of a branch.
        ("vec2 v = vec2(a[k], 1); v.x = 2; v[L & 1] = 3; sum += v.x * 4 + v.y;", lambda a, k, i: 11 if i & 1 else 13),
        ("float t = a[k]; if (L < 3) t = 1; sum += t; t = 5; sum += t;", lambda a, k, i: 5 + (1 if i < 3 else a[k])),
    ],
)
def test_an_inner_loop_follows_whatever_decides_its_course(body, turn):
    a = np.array([1, 1, 1, 1, 1, 1, 1, 1, 1, 5, 1, 2, *range(12)])
    expected = np.float32([sum(turn(a, k, lane) for k in range(12)) for lane in range(8)])
    result = checked(dispatch(NESTED.format(body), np.float32(a), zeros(8), expected=expected))
    assert (result.verdict, result.findings) == ("identical", ())


def test_a_wrong_index_of_a_sum_is_found_in_one_late_turn():
    body = SUMS + "j += uint(k == 9); s[j] += 1; s[j] += 2; s[j] += 3; sum += s[0];"
    assert kinds(in_turns(body)) == {"out-of-bounds"} and not kinds(in_turns(body.replace("9", "99")))


def test_a_uniform_buffer_is_loaded_anew_where_it_is_written():
    body = "for (uint k = 0; k < 6; k++) b[0] = step + 1;"
    uniform, words = "layout(binding = 2) uniform U { uint step; };", zeros(4, np.uint32)
    kernel = dispatch(body, words, words, types=("uint", "uint"), lanes=1, shared=uniform).kernel
    apart = build_dispatch(kernel, (1, 1, 1), [words] * 3)
    aliased = replace(apart, buffers=(*apart.buffers[:2], replace(apart.buffers[2], memory=1)))
    assert [evaluate(each).outputs[1].read()[0] for each in (apart, aliased)] == [1, 6]


def test_an_inner_loop_is_replayed_and_its_accesses_are_still_watched(monkeypatch):
    replays, replay = [], loop_records.Record.replay
    monkeypatch.setattr(loop_records.Record, "replay", lambda *given: replays.append(replay(*given)))
    body = """tile[L] = a[k + L]; if (k != {}) barrier();
        for (uint j = 0; j < 2; j++) sum += tile[15 - L ^ j]; barrier();"""
    assert not kinds(in_turns(body.format(99))) and len(replays) == 10
    assert "race" in kinds(in_turns(body.format(9)))


def test_a_tile_is_loaded_anew_after_each_store():
    body = """MAT_C(float, 8) sum = MAT_C(float, 8)(0), m;
        for (uint k = 0; k < 6; k++) {
            for (uint j = 0; j < 8; j++) tile[j * 8 + L] = a[k];
            barrier(); for (uint j = 0; j < 2; j++) { coopMatLoad(m, tile, 0, 8, COLUMNS); sum += m; } barrier();
        }
        coopMatStore(sum, b, 0, 8, ROWS);"""
    work = dispatch(body, counting(6), zeros(64), shared="shared float tile[64];", expected=np.full(64, 42, "f4"))
    assert checked(work).verdict == "identical"


@pytest.mark.parametrize(
    "body",
    [
        "b[I] = a[L]; if (I == 70000) b[5] = -1;",
        "b[I == 70000 ? 5 : I] = float(I);",
        "b[I == 70000 ? 70009 : I] = float(I);",
        "b[I] = I == 70000 ? b[5] : 1;",
        "float x = b[I % 4]; b[I == 70000 ? 1 : I + 4] = x + 1;",
        "float x = I < 8 ? b[72100] : 0; b[I == 70000 ? 72100 : I] = x + 1;",
    ],
)
def test_a_race_with_an_output_of_an_earlier_batch_is_found(body):
    def found(text):
        return kinds(checked(dispatch(text, counting(64), zeros(72200), lanes=64, groups=1125)))

    assert found(body) == {"race"} and not found(body.replace("== 70000", "== 99999"))
