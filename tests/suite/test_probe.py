"""The probe finds how a device adds up products."""

import base64
from dataclasses import replace

import pytest

from support import ROOT, tracetool, tracetool_json
from tracetool import open_device
from tracetool.devices.base import Execution
from tracetool.reference import MODELS, Aligned, Sequential
from tracetool.workflows.probe.measurement import probe


def device_with(adder):
    device = open_device("reference@turing")
    device.model = replace(device.model, half=adder)
    return device


@pytest.mark.parametrize("name", MODELS)
def test_each_model_is_recognized(name):
    found = probe(open_device(f"reference@{name}"))
    assert {each.parameters for each in found} == set(map(repr, MODELS[name].adders))
    assert all(name in each.models and each.ordinary == each.corners == 1 and not each.results for each in found)


@pytest.mark.parametrize("adder", [Aligned(4, 23), Aligned(8, 27, None), Sequential(4, order="pairwise")])
def test_parameters_that_no_model_has_are_found(adder):
    half, single = probe(device_with(adder))
    assert (single.parameters, single.ordinary, single.models) == (repr(adder), 1, ())
    assert half.ordinary == 1


def test_an_adder_of_another_kind_is_unknown_and_its_results_are_kept():
    single = probe(device_with(Aligned(3, 22)))[1]
    assert single.ordinary < 1 and "unknown" in str(single)
    assert len(base64.b64decode(single.results)) == 11 * 16 * 16 * 4


def test_a_crash_ends_the_probe_without_the_drivers_words(monkeypatch):
    device = open_device("reference@hopper")
    monkeypatch.setattr(device, "run", lambda *_: Execution("crash", "native", reason="in /home/someone/mesa"))
    [found] = probe(device)
    assert "crash" in str(found) and "someone" not in repr(found)


def test_devices_and_report_show_lavapipes_arithmetic(tmp_path):
    [device] = tracetool_json("devices", "--verbose", "--device", "lavapipe")[1]["devices"]
    assert [(each["models"][0], each["ordinary"], each["corners"]) for each in device["arithmetic"]] == [
        ("lavapipe", 1, 1)
    ] * 2
    tracetool("report", ROOT / "traces/lavapipe/f16-f16", "--device", "lavapipe", "-o", tmp_path / "report")
    assert "blocks of 8 summed" in (tmp_path / "report/report.md").read_text("utf-8")
