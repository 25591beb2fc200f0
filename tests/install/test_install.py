"""The committed project, installed as users install it, and run outside the checkout."""

import os
import subprocess
import sys

import pytest

from apps import own
from support import ROOT

pytestmark = pytest.mark.install

URL = f"git+{ROOT.resolve().as_uri()}"
LAVAPIPE = ("--device", "lavapipe")


def run(folder, *command, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=1200)


def succeed(folder, *command, **variables):
    done = run(folder, *command, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, source, **variables):
    succeed(folder, sys.executable, "-m", "venv", "environment")
    succeed(folder, "environment/bin/pip", "install", "--no-cache-dir", source, **variables)
    return folder / "environment/bin/tracetool"


def wheel(folder):
    succeed(folder, "git", "clone", ROOT, "clone")
    succeed(folder, sys.executable, "-m", "pip", "wheel", "--no-deps", "./clone")
    succeed(folder, "rm", "-rf", "clone")
    return next(folder.glob("tracetool-*.whl"))


@pytest.mark.parametrize("source", [wheel, lambda folder: URL], ids=["wheel", "git"])
def test_it_captures_replays_and_runs_the_suite(tmp_path, source):
    tracetool = install(tmp_path, source(tmp_path))
    application = [tracetool.with_name("python"), *own.command("descriptors.sets")[1:]]
    succeed(tmp_path, tracetool, "capture", *LAVAPIPE, "-o", "t.zip", "--", *application)
    assert succeed(tmp_path, tracetool, "replay", *LAVAPIPE, "t.zip").startswith("identical")
    assert "slicing" in succeed(tmp_path, tracetool, "suite", *LAVAPIPE)
    succeed(tmp_path, tracetool, "export", "t.zip", "-o", "exported")
    assert list((tmp_path / "exported").glob("*.c"))


def test_without_a_compiler_only_capture_is_missing(tmp_path):
    tracetool = install(tmp_path, URL, CXX="/no/compiler", CC="/no/compiler")
    assert succeed(tmp_path, tracetool, "replay", *LAVAPIPE, ROOT / "traces/tile").startswith("identical")
    done = run(tmp_path, tracetool, "capture", "-o", "t.zip", "--", "true")
    assert done.returncode == 2 and "compiler" in done.stderr
