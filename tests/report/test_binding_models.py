"""Captures with descriptor buffers, descriptor heaps or untraceable addresses can be exported and minimized."""

from dataclasses import replace

import pytest

from apps import own
from tracetool.trace.data import InMemory
from tracetool.trace.model import Trace
from tracetool.workflows.check import check
from tracetool.workflows.export import export
from tracetool.workflows.minimize import MinimizeOptions, minimize
from tracetool.workflows.replay import replay
from validation import validation_environment, validation_messages


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    names = "descriptor_buffers", "descriptor_heaps", "untraced_addresses"
    return own.run(tmp_path_factory.mktemp("capture"), *names, all=True)


def test_the_reproducer_gives_the_recording_and_is_valid_vulkan(run, tmp_path, reproduce):
    exported = export(run.trace, tmp_path / "out")
    assert any("translate device addresses" in note for note in exported.notes)
    done = reproduce(tmp_path / "out", env=validation_environment(tmp_path))
    assert (done.returncode, done.stdout.count("\n  right\n")) == (0, len(run.trace.dispatches)), done.stdout
    assert validation_messages(done.stdout) == []


@pytest.mark.parametrize("scenario", ["a_shader_that_indexes_buffers", "scrambled_and_compressed_operands"])
def test_a_wrong_recording_is_minimized(run, lavapipe, scenario):
    dispatch = run.dispatches(scenario)[0]
    index, content = next(
        (n, x.copy()) for n, x in dispatch.recording.items() if run.logged[scenario][0] == bytes(x.read())
    )
    content.view("<f4")[5] += 100
    memories = list(dispatch.memories)
    memories[index] = replace(memories[index], after=InMemory(content))
    trace = Trace((replace(dispatch, memories=tuple(memories)),))
    small = minimize(trace, options=MinimizeOptions(keep_shader=True))
    assert sum(memory.size > 32 for memory in small.dispatch.memories) <= 3 < len(dispatch.memories)
    assert sum(memory.address is not None for memory in small.dispatch.memories) <= 3
    assert check(small.trace).verdict == replay(small.trace, lavapipe).verdict == "mismatch"
