"""The project, installed as users install it, and run outside the checkout."""

import json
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


def works(folder, tracetool, **variables):
    application = [tracetool.with_name("python"), *own.command("descriptors.sets")[1:]]
    succeed(folder, tracetool, "capture", *LAVAPIPE, "-o", "t.zip", "--", *application, **variables)
    assert succeed(folder, tracetool, "replay", *LAVAPIPE, "t.zip", **variables).startswith("identical")
    assert json.loads(succeed(folder, tracetool, "check", "--json", "t.zip", **variables))["dispatches"]
    succeed(folder, tracetool, "report", *LAVAPIPE, "t.zip", "-o", "report", **variables)
    assert (folder / "report/report.html").stat().st_size
    succeed(folder, tracetool, "export", "t.zip", "-o", "exported", **variables)
    assert list((folder / "exported").glob("*.c"))


def test_from_the_wheel_without_a_compiler(tmp_path, dist):
    no_programs = {"PATH": str(tmp_path / "environment/bin")}
    tracetool = install(tmp_path, next(dist.glob("*manylinux*x86_64.whl")), **no_programs)
    works(tmp_path, tracetool, **no_programs)
    assert "slicing" in succeed(tmp_path, tracetool, "suite", "--family", "slicing", *LAVAPIPE, **no_programs)
    (layer,) = tmp_path.glob("environment/lib/*/site-packages/tracetool/_built/layer/*.so")
    assert "PATH" not in succeed(tmp_path, "readelf", "--dynamic", layer)


def test_from_a_git_url(tmp_path):
    works(tmp_path, install(tmp_path, URL))


def test_without_a_compiler_only_capture_is_missing(tmp_path):
    tracetool = install(tmp_path, URL, CXX="/no/compiler", CC="/no/compiler")
    assert succeed(tmp_path, tracetool, "replay", *LAVAPIPE, ROOT / "traces/tile").startswith("identical")
    done = run(tmp_path, tracetool, "capture", "-o", "t.zip", "--", "true")
    assert done.returncode == 2 and "compiler" in done.stderr
