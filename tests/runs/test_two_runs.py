"""Runs whose recordings NumPy computes, with one planted difference each."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chain_cases import COUNT, SIZE, Application, kernel, one_ulp_up, whole
from support import glsl_kernel, tracetool, tracetool_json
from tracetool import Buffer, CompareOptions, Memory, Trace, build_dispatch, diff, open_trace, write_trace
from tracetool.capture.late_dispatches import stand_in_for
from tracetool.capture.priorities import what_was_left_out
from tracetool.trace import blobs, events
from tracetool.trace.data import CHUNK_SIZE, InMemory
from tracetool.trace.model import Recorder, Timeline

RAMP = np.arange(1, COUNT + 1, dtype="f4")
AFFINE = """#version 450
layout(constant_id = 3) const float SCALE = 1;
layout(push_constant) uniform P { uint first; vec2 bias; };
layout(binding = 0) buffer X { float x[]; };
void main() { x[first] = x[first] * SCALE + bias.y; }
"""


def affine(scale=2.0, bias=1.0, x=(3, 4), first=0, error=0):
    after = np.array(x, "f4")
    after[first] = after[first] * scale + bias + error
    pushed = np.uint32([first, 0]).tobytes() + np.float32([0, bias]).tobytes()
    return build_dispatch(
        glsl_kernel(AFFINE, {3: scale}), (1, 1, 1), [np.array(x, "f4")], {0: after}, push_constants=pushed
    )


def parting(first, second):
    found = diff(first, second).first_difference
    return found and (found.index, found.cause)


def add(app, amount, x, y, **options):
    app.dispatch(f"x[i] + {amount}.0", lambda values: values + amount, x, y, **options)


def steps(during=lambda app, step: None, count=4):
    """Each step has two dispatches. Buffer 1 carries the state, and 3 is spare."""
    app = Application()
    x, y, _ = app.buffer(RAMP), app.buffer(), app.buffer()
    for step in range(count):
        during(app, step)
        app.double(x, y)
        add(app, 1, y, x)
    return app.trace


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"scale": 3.0}, ("specialization", "specialization constant 3 (SCALE)", 2.0, 3.0)),
        ({"bias": 0.5}, ("push-constant", "push constant `bias.y`", 1.0, 0.5)),
        ({"x": (5, 6)}, ("input", "element 0 of binding 0 (x)", 3.0, 5.0)),
    ],
)
def test_what_the_host_supplied_is_named(change, expected):
    result = diff(Trace((affine(), affine())), Trace((affine(), affine(**change))))
    [found] = result.first_difference.differences
    assert (result.verdict, result.first_difference.index, result.first_difference.cause) == ("inconclusive", 1, "host")
    assert (found.kind, found.name, found.first, found.second) == expected


def test_bytes_that_the_shader_does_not_read_are_no_cause():
    assert parting(Trace((affine(),)), Trace((affine(x=(3, 9)),))) is None
    result = diff(Trace((affine(),)), Trace((affine(x=(3, 9), error=1),)))
    assert (result.verdict, result.first_difference.cause) == ("mismatch", "device")


def test_where_an_allocator_put_a_buffer_is_no_cause():
    def behind_padding(dispatch):
        before, after = (InMemory(np.append(np.float32([7] * 4), dispatch.array(0, before=b))) for b in (True, False))
        return Trace((replace(dispatch, memories=(Memory(before, after),), buffers=(Buffer(0, 0, 0, 16, 8),)),))

    assert diff(Trace((affine(),)), behind_padding(affine())).verdict == "identical"
    for runs in permutations([Trace((affine(),)), behind_padding(affine(error=1))]):
        assert (diff(*runs).verdict, parting(*runs)) == ("mismatch", (0, "device"))
        assert parting(runs[0], behind_padding(affine(x=(5, 4)))) == (0, "host")


def test_a_longer_binding_matters_only_if_more_is_written():
    assert diff(Trace((affine(),)), Trace((affine(x=(3, 4, 5)),))).verdict == "identical"
    longer = build_dispatch(affine().kernel, (1, 1, 1), [np.float32([3, 4, 5])], {0: np.float32([7, 4, 0])})
    assert parting(Trace((affine(),)), Trace((replace(longer, push_constants=affine().push_constants),))) == (0, "host")


def test_another_shader_is_a_cause_only_if_the_outputs_differ():
    good = steps()
    rewritten = replace(
        good, dispatches=(replace(good.dispatches[0], kernel=kernel("x[i] + x[i]")), *good.dispatches[1:])
    )
    assert (diff(good, rewritten).verdict, parting(good, rewritten)) == ("identical", None)
    ours, theirs = Application(), Application()
    add(ours, 1, ours.buffer(RAMP), ours.buffer())
    add(theirs, 2, theirs.buffer(RAMP), theirs.buffer())
    assert parting(ours.trace, theirs.trace) == (0, "shader")


def test_a_dispatch_that_nothing_reads_shifts_nothing():
    extra = steps(lambda app, step: step == 1 and app.double(1, 3))
    for first, second, side in ((steps(), extra, "second"), (extra, steps(), "first")):
        result = diff(first, second)
        assert result.first_difference is None
        assert [each.only_in for each in result.dispatches if each.verdict != "identical"] == [side]


def test_a_missing_dispatch_is_found_through_a_copy():
    def during(app, step, present):
        if step == 2:
            if present:
                add(app, 7, 1, 3)
            app.copy(3, 1)

    full, short = (steps(lambda app, step, present=present: during(app, step, present)) for present in (True, False))
    for first, second in ((full, short), (short, full)):
        found = diff(first, second).first_difference
        assert (found.index, found.cause, found.differences[-1].kind) == (4, "host", "dispatch")


def test_a_run_that_ends_early_does_not_pass():
    assert (diff(steps(), steps(count=3)).verdict, parting(steps(), steps(count=3))) == ("inconclusive", (6, "host"))


@pytest.mark.parametrize(("event", "cause"), [(events.Update, "host"), (None, "undetermined")])
def test_the_host_is_not_accused_of_what_an_unrecorded_dispatch_may_have_written(event, cause):
    def run(value):
        def during(app, step):
            if step == 1:
                app.events.append(events.Unrecorded("vkCmdDispatch", (), (whole(1),)))
                app.events += [event(whole(1))] if event else []
                app.contents[1] = np.full(COUNT, value, "f4")

        return steps(during)

    assert parting(run(1), run(2)) == (2, cause)


@pytest.mark.parametrize(
    ("writer", "cause"), [(events.Update(whole(3)), "host"), (events.Unrecorded("vkCmdDispatch"), "undetermined")]
)
def test_nor_of_indirect_workgroup_counts(writer, cause):
    def run(groups):
        app = Application()
        x, y, _ = app.buffer(RAMP), app.buffer(), app.buffer()
        app.dispatch("2.0 * x[i]", lambda values: 2 * values * groups, x, y, barrier=None, groups=(groups, 1, 1))
        app.events[-1:] = [writer, events.Dispatched(0, whole(3))]
        return app.trace

    assert parting(run(1), run(0)) == (0, cause)


def on_device(name, rounds_up=False, error=0, upload=False):
    app = Application()
    x, y, z = app.buffer(2 * RAMP), app.buffer(), app.buffer()
    on = {"recorder": Recorder(name)}
    app.dispatch("x[i] / x[0]", lambda values: (one_ulp_up if rounds_up else np.copy)(values / values[0]), x, y, **on)
    app.double(y, z, **on)
    app.contents[z][5] += upload
    app.dispatch("4.0 * x[i]", lambda values: 4 * values + error * (RAMP == 9), z, y, **on)
    app.double(y, z, **on)
    return app.trace


def test_later_dispatches_are_judged_on_their_own_inputs():
    def verdicts(**options):
        return [(each.verdict, each.cause) for each in diff(on_device("a"), on_device("b", True, **options)).dispatches]

    rounding = [("match", "device"), ("match", "inherited")]
    assert verdicts() == [*rounding, ("match", "inherited"), ("match", "inherited")]
    assert verdicts(error=1) == [*rounding, ("mismatch", "device"), ("inconclusive", "inherited")]
    assert verdicts(upload=True) == [*rounding, ("inconclusive", "undetermined"), ("inconclusive", "inherited")]


def test_what_the_reference_did_not_judge_has_not_passed():
    assert diff(on_device("a"), on_device("b", True), budget=0).verdict == "inconclusive"
    assert diff(on_device("a"), on_device("b", True), comparison=CompareOptions(rtol=1e-6), budget=0).verdict == "match"


def test_the_error_jumps_where_the_fault_is():
    drifts = [each.drift for each in diff(on_device("a"), on_device("b", True, error=1)).dispatches]
    assert [each.onset for each in drifts] == ["first", None, "jump", None]
    assert drifts[2].relative_error == pytest.approx(1 / (8 * COUNT), rel=1e-3)


def test_a_dispatch_that_crashes_in_one_run_is_the_first_difference():
    crashed = replace(affine().with_recording({}, None), failure="lost")
    assert parting(Trace((affine(),)), Trace((crashed,))) == (0, "device")
    assert diff(Trace((affine(),)), Trace((affine(), crashed))).verdict == "crash"


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 500), st.integers(1, 400), st.booleans())
def test_a_gap_in_a_run_of_one_kernel_is_found_by_the_parameters_alone(start, length, is_swapped):
    base = affine()

    def run(numbers, salt):
        idle = replace(base.with_recording({}, None), unsupported="not compared")
        data = replace(idle, memories=affine(x=(salt, salt)).memories)
        return Trace([replace(data, push_constants=n.to_bytes(16, "little")) for n in numbers])

    kept = [n for n in range(900) if not start <= n < start + length]
    runs = [run(range(900), 1), run(kept, 2)]
    result = diff(*(runs[::-1] if is_swapped else runs))
    pairs = [(each.index, each.second_index) for each in result.dispatches if not each.only_in]
    assert pairs == [(place, n) if is_swapped else (n, place) for place, n in enumerate(kept)]


def test_chunks_with_equal_hashes_are_not_read(tmp_path, monkeypatch):
    x = np.arange(4 * CHUNK_SIZE, dtype="f4")
    for name, bias in (("a", 1.0), ("b", 2.0)):
        write_trace(Trace((affine(x=x, first=CHUNK_SIZE + SIZE, bias=bias),)), tmp_path / name)
    chunks, read = [], blobs.Blob.read_unchecked
    monkeypatch.setattr(blobs.Blob, "read_unchecked", lambda blob, ns, out: chunks.extend(ns) or read(blob, ns, out))
    [buffer] = diff(open_trace(tmp_path / "a"), open_trace(tmp_path / "b")).dispatches[0].buffers
    assert (buffer.mismatched, buffer.first.index, buffer.compared) == (1, CHUNK_SIZE + SIZE, x.size)
    assert set(chunks) == {4}


def test_the_command(tmp_path):
    write_trace(on_device("a"), tmp_path / "a")
    write_trace(on_device("b", True, error=1), tmp_path / "b.zip")
    status, document = tracetool_json("diff", tmp_path / "a", tmp_path / "b.zip")
    assert (status, document["first_difference"]["index"], document["first_difference"]["cause"]) == (1, 0, "device")
    printed = tracetool("diff", tmp_path / "a", tmp_path / "b.zip").stdout
    assert "first part at dispatch 0" in printed and "dispatch 2: mismatch" in printed and "jump" in printed
    assert tracetool_json("diff", tmp_path / "a", tmp_path / "a")[1]["first_difference"] is None


def test_a_fill_that_wipes_a_result_is_named():
    def wipe(app, step):
        if step == 2:
            app.contents[1][:] = 0
            app.events.append(events.Fill(whole(1), 0))

    found = diff(steps(), steps(wipe)).first_difference
    assert (found.index, found.cause) == (4, "host")
    assert "dispatch 3 writes in the first run, and from a vkCmdFillBuffer with 0x0" in str(found.differences[-1])


def reordered(is_swapped, has_one_shader, overwritten=1, values=RAMP):
    app = Application()
    state, x, y, _ = app.buffer(values), app.buffer(7), app.buffer(), app.buffer()
    app.double(x, y)
    work = [
        lambda: app.double(state, y),
        lambda: app.double(x, overwritten) if has_one_shader else add(app, 1, x, overwritten),
    ]
    for step in work[:: -1 if is_swapped else 1]:
        step()
    add(app, 2, y, x)
    return app.trace


@pytest.mark.parametrize("has_one_shader", [True, False])
def test_a_write_that_overtakes_a_read_is_named(has_one_shader):
    found = diff(reordered(False, has_one_shader), reordered(True, has_one_shader)).first_difference
    assert (found.index, found.cause, found.differences[0].kind) == (1, "host", "order")
    assert "before dispatch 2" in str(found.differences[0])


def test_a_harmless_change_of_order_is_not_named():
    found = diff(reordered(False, False, 4), reordered(True, False, 4, RAMP + 1)).first_difference
    assert found is None or "order" not in {each.kind for each in found.differences}


def thinned(trace, kept, notes=()):
    """As a capture that leaves out the other dispatches."""
    listed = []
    for each in trace.timeline.events:
        if not isinstance(each, events.Dispatched):
            listed.append(each)
        elif each.index in kept:
            listed.append(events.Dispatched(kept.index(each.index)))
        else:
            listed += stand_in_for(trace.dispatches[each.index])
    dispatches = tuple(trace.dispatches[index] for index in kept)
    return Trace(dispatches, notes=notes, timeline=Timeline(tuple(listed), len(kept)))


def test_a_dispatch_that_one_capture_left_out_is_no_difference_of_the_runs():
    def run(error):
        app = Application()
        x, y, z = app.buffer(RAMP), app.buffer(), app.buffer()
        app.dispatch("x[i] + 1.0", lambda values: values + 1 + error, x, y)
        app.double(y, z)
        return app.trace

    assert parting(run(0), run(-10)) == (0, "device")
    assert parting(run(0), thinned(run(-10), [1])) == (1, "undetermined")


def test_full_traces_that_kept_different_steps_do_not_blame_the_host():
    run = Trace((affine(bias=1), affine(bias=2)), timeline=Timeline(tuple(map(events.Dispatched, range(2))), 2))
    notes = (what_was_left_out(1000, 2, {0}, {}),)
    assert parting(thinned(run, [0], notes), thinned(run, [1], notes)) == (0, "undetermined")
    other = replace(run, dispatches=(affine(bias=1), affine(bias=3)))
    assert parting(thinned(run, [1], notes), thinned(other, [1], notes)) == (0, "host")
