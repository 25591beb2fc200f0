"""The reference does once what repeats in turns and workgroups. What differs in just one of them must still show."""

import numpy as np
import pytest

from checks.cases import checked, counting, dispatch, kinds, zeros
from support import gemm, tracetool
from tracetool.reference import Settings, evaluate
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
