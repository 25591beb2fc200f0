"""--force replaces an earlier output of the command, and nothing else."""

import pytest

from report.cases import with_wrong_tile
from support import tracetool
from systems import make_link
from tracetool.trace.model import Trace
from tracetool.trace.writer import write_trace

COMMANDS = {"export": (), "report": ("--device", "reference"), "minimize": ("--device", "reference")}


@pytest.fixture
def bug(tmp_path):
    write_trace(Trace((with_wrong_tile(32, (8, 8)),)), tmp_path / "in/bug.zip")
    return tmp_path / "in/bug.zip"


def forced(command, source, output):
    return tracetool(command, source, "-o", output, "--force", *COMMANDS[command])


@pytest.mark.parametrize("command", COMMANDS)
def test_the_input_is_never_replaced(command, bug, tmp_path):
    before = bug.read_bytes()
    assert forced(command, bug, bug).returncode == forced(command, bug, bug.parent).returncode == 2
    make_link(tmp_path / "link.zip", bug)
    assert forced(command, bug, tmp_path / "link.zip").returncode == 2
    assert bug.read_bytes() == before


@pytest.mark.parametrize(("command", "name"), [("export", "Makefile"), ("report", "report.md"), ("minimize", "a.spv")])
def test_a_users_own_file_is_kept_even_under_one_of_our_names(command, name, bug, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    assert forced(command, bug, tmp_path / "out").returncode == 2
    assert forced(command, bug, tmp_path / "out" / name).returncode == 2
    assert (tmp_path / "out" / name).read_text() == "mine"


@pytest.mark.parametrize("command", COMMANDS)
def test_an_earlier_output_is_replaced_and_stays_private(command, bug, tmp_path):
    assert forced(command, bug, tmp_path / "out").returncode == 0
    (tmp_path / "out").chmod(0o700)
    mode = (tmp_path / "out").stat().st_mode
    assert tracetool(command, bug, "-o", tmp_path / "out", *COMMANDS[command]).returncode == 2
    assert forced(command, bug, tmp_path / "out").returncode == 0
    assert (tmp_path / "out").stat().st_mode == mode


def test_an_export_that_was_built_is_replaced_but_not_one_that_was_edited(bug, tmp_path, reproduce):
    assert forced("export", bug, tmp_path / "out").returncode == 0
    assert reproduce(tmp_path / "out").returncode == 0
    assert forced("export", bug, tmp_path / "out").returncode == 0
    (tmp_path / "out/Makefile").write_text("mine")
    assert forced("export", bug, tmp_path / "out").returncode == 2
