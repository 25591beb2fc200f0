"""Big applications: choosing dispatches, and what they cost."""

import subprocess
import sys

import pytest

import tracetool
from apps import own


def turns(run):
    return [int(dispatch.name[-1]) for dispatch in run.trace.dispatches]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"numbers": [slice(1, 3), slice(5, None)]}, [1, 2, 5]),
        ({"numbers": [slice(2, 3)]}, [2]),
        ({"names": ["turn [34]", "n 0"]}, [0, 3, 4]),
        ({"first": 2}, [0, 1, 2, 3]),
        ({"first": 1, "numbers": [slice(3, None)]}, [3, 4]),
    ],
)
def test_filters(tmp_path, options, expected):
    run = own.run(tmp_path, "endings.mixed", **options)
    assert (run.result.exit_code, turns(run)) == (0, expected)


def test_all_dispatches_and_then_those_of_one_shader(tmp_path_factory, lavapipe):
    run = own.run(tmp_path_factory.mktemp("all"), "endings.mixed", all=True)
    assert [each.kernel.reflection.cooperative for each in run.trace.dispatches] == [True, False] * 6
    assert tracetool.replay(run.trace, lavapipe).verdict == "identical"
    key = run.trace.dispatches[2].kernel.shader.key
    assert turns(own.run(tmp_path_factory.mktemp("one"), "endings.mixed", shaders=[key[:8]])) == [1, 3, 5]


@pytest.mark.parametrize("careful", [None, False])
def test_the_size_limit_stops_the_recording_and_not_the_application(tmp_path, lavapipe, careful):
    run = own.run(tmp_path, "endings.new_weights", max_size=7 << 19, careful=careful)
    assert (run.result.exit_code, run.result.recorded) == (0, 4)
    assert "size limit" in run.trace.notes[0] and run.result.notes == run.trace.notes
    assert tracetool.replay(run.trace, lavapipe).verdict == "identical"


def test_weights_are_stored_once_and_a_small_write_costs_one_chunk(tmp_path):
    result = own.run(tmp_path, "endings.shared_weights", careful=False).result
    assert result.recorded == 40
    assert result.size < (32 << 20) + 41 * (256 << 10)


PEAK_MEMORY = """
import resource, sys
from tracetool.capture.launcher import capture
from tracetool.capture.settings import CaptureOptions
result = capture(sys.argv[2:], sys.argv[1], CaptureOptions(careful=False), device="lavapipe")
print(result.recorded, *(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)))
"""


def test_memory_does_not_grow_with_what_one_submit_touches(tmp_path):
    """The submit's copies come to 1.9 GiB. The limit leaves room for all of the shared memory and for the driver."""
    words = [sys.executable, "-c", PEAK_MEMORY, tmp_path / "t", *own.command("endings.shared_weights")]
    recorded, *kibibytes = map(int, subprocess.check_output(words, timeout=300).split())
    assert recorded == 40 and max(kibibytes) < 700 << 10
