import os
import subprocess

import pytest

import tracetool
from apps import real
from radv import compile_validated
from support import tracetool as cli
from systems import IS_WINDOWS
from tracetool.devices.select import driver_environment

pytestmark = pytest.mark.apps


@pytest.mark.parametrize("name", real.APPLICATIONS)
def test_it_replays_by_default_and_with_all_and_compiles_on_radv(tmp_path, lavapipe, name, monkeypatch, capfd):
    chosen, every = (tracetool.open_trace(real.capture_application(name, tmp_path, all=all)) for all in (False, True))
    for trace in (chosen, every):
        assert tracetool.replay(trace, lavapipe, run=tracetool.RunOptions(600, native=True)).verdict == "identical"
    cooperative = [each for each in every.dispatches if each.kernel.reflection.cooperative]
    assert [(each.kernel, each.groups) for each in cooperative] == [
        (each.kernel, each.groups) for each in chosen.dispatches
    ]
    if IS_WINDOWS:  # It has no RADV.
        return
    usual, lowered, messages = compile_validated(every, tmp_path, monkeypatch, capfd)
    assert [each.reason for each in usual + lowered if each.status != "ok"] == []
    assert messages == []


@pytest.mark.parametrize("name", ["ncnn-convolution", "slangpy"])
def test_its_result_is_the_same_under_capture(tmp_path, name):
    words = real.command(name, tmp_path)
    alone = subprocess.check_output(words, env={**os.environ, **driver_environment("lavapipe")}, text=True)
    assert cli("capture", "--all", "--device", "lavapipe", "-o", tmp_path / "t", "--", *words).stdout == alone
