"""What a command loads, which is most of the time that it takes on a small trace."""

import json
import subprocess
import sys

import pytest

from support import gemm
from tracetool import Trace, write_trace
from tracetool.trace.data import InMemory

LISTING = """import json, sys
from tracetool.cli import cli
def note(event, arguments):
    if event == "subprocess.Popen":
        started.append("numpy" in sys.modules)
started = []
sys.addaudithook(note)
try:
    cli()
finally:
    print(json.dumps([sorted(sys.modules), started]))
"""
LAVAPIPE = "--device lavapipe"
SLOW = {"llvmlite", "ml_dtypes", "numpy.ma", "rich", "hypothesis", "rattler", "vulkan", "jinja2"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, good = tmp_path_factory.mktemp("start"), gemm()
    write_trace(Trace((good,)), folder / "good")
    write_trace(Trace((good.with_recording({2: InMemory(good.array(2) + 100)}, None),)), folder / "bad")
    return folder


def loaded(folder, command):
    """The modules at the end, and for each process that was started, whether NumPy was loaded by then."""
    words = [sys.executable, "-Xutf8", "-c", LISTING, *command.split()]
    done = subprocess.run(words, cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode == ("bad" in command and "-o" not in command), done.stderr
    modules, started = json.loads(done.stdout.splitlines()[-1])
    return set(modules), started


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", {*SLOW, "numpy", "yaml", "msgspec"}),
        ("info good", {*SLOW, "tracetool.reference", "tracetool.devices"}),
        ("diff good bad", {*SLOW, "tracetool.checks.base", "tracetool.devices.vulkan.process"}),
        ("check good", SLOW),
        ("export good -o program", SLOW - {"jinja2"}),
    ],
)
def test_a_command_loads_only_what_it_needs(folder, command, unwanted):
    assert loaded(folder, command)[0] & unwanted == set()


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        (f"replay good {LAVAPIPE}", {*SLOW, "tracetool.reference"}),
        (f"replay bad {LAVAPIPE}", SLOW),
        (f"record good -o recorded {LAVAPIPE}", {*SLOW, "tracetool.reference"}),
        (f"bench good --runs 1 {LAVAPIPE}", SLOW),
        (f"minimize bad -o cut {LAVAPIPE}", SLOW - {"numpy.ma"}),
        (f"report bad -o report {LAVAPIPE}", SLOW - {"jinja2", "numpy.ma"}),
    ],
)
def test_the_driver_starts_before_numpy_loads(lavapipe, folder, command, unwanted):
    modules, had_numpy = loaded(folder, command)
    assert (modules & unwanted, had_numpy[0]) == (set(), False)
