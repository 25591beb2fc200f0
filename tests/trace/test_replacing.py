"""--force replaces only an earlier output, never an input, and keeps the permissions of what it replaces."""

import shutil
import stat
from dataclasses import replace

import numpy as np
import pytest

from support import ROOT, gemm, tracetool
from systems import make_link
from tracetool import Trace, TracetoolError, open_trace, write_trace
from tracetool.devices.reference import ReferenceDevice
from tracetool.output import protecting_inputs, staged_output
from tracetool.trace.data import InMemory
from tracetool.trace.model import Recorder
from tracetool.workflows.minimize import MinimizeOptions, minimize
from tracetool.workflows.record import record
from tracetool.workflows.report import report

FILES = ("Makefile", "main.c")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def write_folder(path, text="ours"):
    with staged_output(path, True, FILES, derived=("main",)) as folder:
        folder.mkdir()
        for name in FILES:
            (folder / name).write_text(f"{text} {name}")


def test_a_folder_is_replaced_only_as_it_was_written(tmp_path):
    write_folder(tmp_path / "out")
    (tmp_path / "out/main").write_text("built by make")
    (tmp_path / "out").chmod(0o750)
    (tmp_path / "out/main.c").chmod(0o600)
    modes = mode(tmp_path / "out"), mode(tmp_path / "out/main.c")
    write_folder(tmp_path / "out", "newer")
    assert (mode(tmp_path / "out"), mode(tmp_path / "out/main.c")) == modes
    (tmp_path / "out/Makefile").write_text("all:\n\ttracetool export bug.zip -o . --force\n")
    with pytest.raises(TracetoolError, match="Makefile is not as tracetool wrote it"):
        write_folder(tmp_path / "out")
    assert (tmp_path / "out/main.c").read_text() == "newer main.c" and len(list(tmp_path.iterdir())) == 1


def test_a_users_file_with_the_name_of_a_derived_one(tmp_path):
    (tmp_path / "main").write_text("the user's program")
    with pytest.raises(TracetoolError, match="main is not as tracetool wrote it"):
        write_folder(tmp_path)


@pytest.mark.parametrize("name", ["t", "t.zip"])
def test_a_written_trace_is_replaced_and_stays_private(tmp_path, name):
    write_trace(Trace((gemm(),)), tmp_path / name)
    (tmp_path / name).chmod(0o700)
    private = mode(tmp_path / name)
    write_trace(Trace((gemm(), gemm())), tmp_path / name, force=True)
    assert len(open_trace(tmp_path / name).dispatches) == 2 and mode(tmp_path / name) == private


@pytest.mark.parametrize("name", ["chunks.zip", "descriptors"])
def test_so_is_a_trace_of_format_1(tmp_path, name):
    shutil.copytree(ROOT / "tests/format1", tmp_path, dirs_exist_ok=True)
    write_trace(Trace(()), tmp_path / name, force=True)
    assert not open_trace(tmp_path / name).dispatches


@pytest.mark.parametrize("name", ["typed.zip", "thesis.zip", "notes", "draft"])
def test_a_users_own_file_is_not_replaced_by_a_trace(tile, tmp_path, name):
    shutil.make_archive(tmp_path / "typed", "zip", tile)
    shutil.make_archive(tmp_path / "thesis", "zip", ROOT / "examples")
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "draft").mkdir()
    shutil.copy(tile / "trace.yaml", tmp_path / "draft")
    with pytest.raises(TracetoolError, match="is not an earlier output"):
        write_trace(Trace(()), tmp_path / name, force=True)


@pytest.mark.parametrize("name", ["t", "t.zip"])
@pytest.mark.parametrize("spelling", ["{}", "link", "other/../{}"])
def test_an_input_is_not_replaced_under_any_name(tmp_path, name, spelling):
    write_trace(Trace((gemm(),)), tmp_path / name)
    if spelling == "link":
        make_link(tmp_path / "link", name)
    (tmp_path / "other").mkdir()
    trace, target = open_trace(tmp_path / name), tmp_path / spelling.format(name)
    with pytest.raises(TracetoolError, match="is an input of this command"):
        write_trace(replace(trace, dispatches=()), target, force=True)
    with pytest.raises(TracetoolError, match="is an input of this command"):
        record(trace, ReferenceDevice(), target, force=True)
    with protecting_inputs(), pytest.raises(TracetoolError, match="is an input of this command"):
        write_trace(Trace(open_trace(tmp_path / name).dispatches), target, force=True)
    assert len(open_trace(tmp_path / name).dispatches) == 1


def test_what_is_made_from_a_trace_does_not_replace_it(tmp_path):
    dispatch = gemm(8, 8, 8)
    wrong = dispatch.with_recording({2: InMemory(np.full(64, 1000, np.float32))}, Recorder("a GPU"))
    options, kept = MinimizeOptions(keep_shader=True), tmp_path / "report/trace.zip"
    report(Trace((wrong,)), kept.parent, options=options)
    before = kept.read_bytes()
    with pytest.raises(TracetoolError, match="is an input of this command"):
        write_trace(minimize(open_trace(kept), options=options).trace, kept, force=True)
    with pytest.raises(TracetoolError, match="is an input of this command"):
        report(open_trace(kept), kept.parent, options=options, force=True)
    assert kept.read_bytes() == before


def test_extract_replaces_its_own_array_but_no_other_and_no_input(tile):
    def extract(name, binding=2):
        return tracetool("extract", tile, "--dispatch", 0, "--binding", binding, "--force", "-o", tile / name)

    np.save(tile / "mine.npy", np.arange(3))
    assert extract("out.npy", 1).returncode == extract("out.npy").returncode == 0
    assert np.array_equal(np.load(tile / "out.npy"), np.load(tile / "d.npy"))
    assert "is not as tracetool wrote it" in extract("mine.npy").stderr
    assert "is an input of this command" in extract("d.npy").stderr


def test_a_trace_that_was_edited_is_the_users(tmp_path):
    write_trace(Trace((gemm(),)), tmp_path / "t")
    manifest = tmp_path / "t/trace.yaml"
    for text in (manifest.read_text().replace("gemm", "mine"), "format: 2\n# my notes\ndispatches: []\n"):
        manifest.write_text(text)
        with pytest.raises(TracetoolError):
            write_trace(Trace(()), tmp_path / "t", force=True)
        assert manifest.read_text() == text
