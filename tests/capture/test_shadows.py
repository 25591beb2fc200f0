"""The device finds the chunks that changed. Whatever room it has for that, the trace holds each whole range."""

import hashlib

import pytest

from apps import own
from tracetool import Trace, open_trace, system
from tracetool.capture import rounds, shadows, slots
from tracetool.capture.size_limit import LimitedWriter
from tracetool.devices.drivers import own_loader_environment
from tracetool.trace.writer import write_trace
from validation import validation_environment, validation_messages

MIB = 1 << 20


@pytest.fixture
def moved(monkeypatch):
    """The sizes of the chunks that reach the host."""
    sizes, store = [], LimitedWriter.store_chunks

    def counting(self, contents, *more):
        sizes.extend(content.size for content in contents)
        return store(self, contents, *more)

    monkeypatch.setattr(LimitedWriter, "store_chunks", counting)
    return sizes


def hashes_of(dispatch):
    ranges = dispatch.array(0, before=True), dispatch.array(1, before=True), dispatch.array(1)
    return b"".join(hashlib.sha256(each).digest() for each in ranges)


def capture(folder, scenario="small_changes", **options):
    """Checks each range against NumPy's. Returns the run, and how many bytes its dispatches have bound."""
    run = own.run(folder, f"arena.{scenario}", all=True, **{"careful": False, **options})
    assert (run.result.exit_code, run.result.notes) == (0, ())
    for dispatch, logged in zip(run.trace.dispatches, run.logged[scenario], strict=True):
        assert hashes_of(dispatch) == logged
        for number, memory in enumerate(dispatch.memories):
            padding = min(buffer.offset for buffer in dispatch.buffers if buffer.memory == number)
            assert not memory.before.read_range(0, padding).any()
    memories = [memory for dispatch in run.trace.dispatches for memory in dispatch.memories]
    return run, sum(memory.size * (1 + bool(memory.after)) for memory in memories)


@pytest.mark.parametrize("scenario", ["small_changes", "without_device_scope"])
def test_only_changes_reach_the_host_and_the_validation_layer_is_silent(tmp_path, moved, scenario):
    run, bound = capture(tmp_path, scenario, environment=validation_environment(tmp_path) | own_loader_environment())
    assert sum(moved) < bound / 3
    assert validation_messages(run.printed) == [], run.printed


@pytest.mark.gpu
@pytest.mark.parametrize("scenario", ["small_changes", "running_out_of_memory"])
def test_on_a_gpu(tmp_path, gpu, moved, scenario):
    _, bound = capture(tmp_path, scenario, lanes=gpu.info.subgroup_size, device=None, careful=None)
    assert sum(moved) < bound


def test_a_careful_capture_relies_on_no_shader(tmp_path, moved):
    _, bound = capture(tmp_path, careful=True)
    assert sum(moved) == bound


def test_a_driver_that_runs_our_shader_wrongly_spoils_no_recording(tmp_path, moved, faulty_driver):
    _, bound = capture(tmp_path, device=faulty_driver, environment={"FAULT": "short compare"})
    assert sum(moved) == bound


def test_a_crash_in_our_shader_is_blamed_on_no_dispatch(tmp_path, faulty_driver):
    faulty = {"device": faulty_driver, "environment": {"FAULT": "compare crash"}}
    result = own.run(tmp_path, "arena.one_large_output", all=True, **faulty).result
    assert result.application_status != 0
    assert (result.failures, result.retry_with) == ((), ("--careful",))


def test_bytes_that_ranges_cut_differently_are_stored_once(tmp_path):
    """The buffer has 6 MiB of noise, and the ranges have three grids."""
    run, _ = capture(tmp_path, "other_grids")
    assert run.result.size < 9 * MIB
    write_trace(Trace(run.trace.dispatches[-1:]), tmp_path / "last")
    [copied] = open_trace(tmp_path / "last").dispatches
    assert hashlib.sha256(copied.array(0)).digest() == run.logged["other_grids"][-1][:32]


def test_helper_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "core_limits", lambda: [6])
    capture(tmp_path)


def test_a_full_trace_keeps_chunks_that_only_the_shadows_remember(tmp_path, monkeypatch):
    """The application fails, so its last dispatch is kept. Most of its chunks came long before, past the limit."""
    monkeypatch.setattr(system, "core_limits", lambda: [6])
    run = own.run(tmp_path, "arena.small_changes", "arena.no_such_scenario", all=True, careful=False, max_size=3 * MIB)
    [last] = run.trace.dispatches
    assert hashes_of(last) == run.logged["small_changes"][-1]


def test_ranges_that_span_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr(slots, "SLOT_SIZE", MIB // 4)
    monkeypatch.setattr(rounds, "BLOCK_SIZE", 3 * MIB)
    capture(tmp_path)


def test_the_application_needs_the_memory(tmp_path, moved):
    _, bound = capture(tmp_path, "running_out_of_memory")
    assert bound / 2 < sum(moved) < bound


def test_the_device_has_room_for_only_some_ranges(tmp_path, monkeypatch, moved):
    """Those that have pages lose them to others now and then."""
    start_batch = shadows.Shadows.start_batch
    monkeypatch.setattr(shadows.Shadows, "start_batch", lambda self, _: start_batch(self, 4))
    monkeypatch.setattr(shadows, "PAGES_IN_A_BLOCK", 10)
    monkeypatch.setattr(rounds, "PAGES_IN_A_BLOCK", 10)
    monkeypatch.setattr(shadows, "_WORTH_RENEWING", 0.1)
    _, bound = capture(tmp_path)
    assert bound / 3 < sum(moved) < bound
