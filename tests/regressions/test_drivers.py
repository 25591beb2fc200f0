"""Installing, registering and removing drivers."""

import json
import os
import subprocess
import sys
import time

import pytest

from support import ROOT, tracetool
from systems import IS_WINDOWS, LIBRARY_ENDING, linux_only, press_ctrl_c, start_as_job
from tracetool import TracetoolError, list_devices
from tracetool.devices.drivers import named_driver
from tracetool.devices.select import driver_environment
from tracetool.devices.versions import VersionRange, has_version
from tracetool.workflows.drivers import expand, register


def listing(*arguments, env=None):
    done = tracetool("drivers", "list", "--json", *arguments, env=env)
    return {each["device"]: each["status"] for each in json.loads(done.stdout)["drivers"]}


def test_the_list_spans_both_of_conda_forges_packages():
    named_driver("lavapipe")
    found = listing()
    assert found["lavapipe@26.2.3"] == "installed"
    assert next(iter(found)) == ("lavapipe@25.0.5" if IS_WINDOWS else "lavapipe@25.0.2")
    assert {"lavapipe@25.3.5", "lavapipe@26.1.6"} < set(found)


def test_interrupted_and_concurrent_installs_then_removal(tmp_path):
    cache = tmp_path / "cache"
    variables = {"TRACETOOL_CACHE": str(cache)}
    (cache / "packages/mine").mkdir(parents=True)
    prefix = cache / "packages/mesa-lavapipe-26.2.3"

    def start():
        command = [sys.executable, "-m", "tracetool", "drivers", "install", "lavapipe@26.2.3"]
        return start_as_job(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True)

    for ending in (press_ctrl_c, subprocess.Popen.kill):
        with start() as process:
            while not prefix.exists() and process.poll() is None:
                time.sleep(0.005)
            ending(process)
        assert process.returncode != 0 and listing("--installed", env=variables) == {}
        assert ending is not press_ctrl_c or not prefix.exists()

    processes = [start(), start()]
    assert "".join(each.communicate()[1] for each in processes).count("Fetching mesa-lavapipe") == 1
    assert [each.returncode for each in processes] == [0, 0]
    assert listing("--installed", env=variables) == {"lavapipe@26.2.3": "installed"}

    assert tracetool("drivers", "remove", "lavapipe@26..", env=variables).returncode == 0
    assert sorted(each.name for each in (cache / "packages").iterdir()) == ["libvulkan-loader-1.4.357.0", "mine"]
    assert not list(cache.rglob("libLLVM*"))
    assert tracetool("drivers", "remove", "lavapipe", env=variables).returncode == 2


def test_without_a_network_the_message_says_so_and_installed_versions_work(tmp_path, offline):
    empty = offline | {"TRACETOOL_CACHE": str(tmp_path / "cache")}
    done = tracetool("drivers", "install", "lavapipe", env=empty)
    assert done.returncode == 2 and "is the network up?" in done.stderr
    assert list((tmp_path / "cache/packages").iterdir()) == []

    assert tracetool("replay", ROOT / "traces/scale", "--device", "lavapipe").returncode == 0
    assert tracetool("replay", ROOT / "traces/scale", "--device", "lavapipe", env=offline).returncode == 0
    assert listing(env=offline)["lavapipe@26.2.3"] == "installed"


def manifest_for(library):
    return json.dumps({"file_format_version": "1.0.1", "ICD": {"library_path": str(library), "api_version": "1.4.0"}})


def test_a_build_folder_gives_its_own_library_and_keeps_its_environment(faulty_driver, tmp_path):
    build = tmp_path / "build/src"
    build.mkdir(parents=True)
    os.link(faulty_driver.replace(".json", LIBRARY_ENDING), library := build / f"own{LIBRARY_ENDING}")
    (build / "lvp_devenv_icd.json").write_text(manifest_for(library))
    (build / "a_installed_icd.json").write_text(named_driver("lavapipe").manifest.read_text())
    done = tracetool("drivers", "register", "mine", build.parent, "--env", "LP_NATIVE_VECTOR_WIDTH=128")
    assert done.returncode == 0 and "lvp_devenv_icd.json: Faulty 100" in done.stdout
    assert [(info.name, info.subgroup_size) for info in list_devices("mine")] == [("Faulty 100", 4)]
    assert listing("--installed")["mine"] == "registered"
    assert "--force" in tracetool("drivers", "register", "mine", build).stderr
    assert tracetool("drivers", "remove", "mine").returncode == 0
    assert named_driver("mine") is None and library.exists()


@linux_only("LD_LIBRARY_PATH")
def test_an_unpacked_drivers_library_comes_before_the_systems(faulty_driver, tmp_path, monkeypatch):
    for folder in ("vendor", "system"):
        (tmp_path / folder).mkdir()
    os.link(faulty_driver.replace(".json", ".so"), tmp_path / "vendor/libvendor.so")
    real = json.loads(named_driver("lavapipe").manifest.read_text())["ICD"]["library_path"]
    (tmp_path / "system/libvendor.so").symlink_to(real)
    (tmp_path / "vendor/icd.json").write_text(manifest_for("libvendor.so"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "system"))
    register("vendor@1.0", tmp_path / "vendor", {})
    assert list_devices("vendor@1.0")[0].name == "Faulty 100"
    assert driver_environment("vendor@1.0")["LD_LIBRARY_PATH"].endswith(f"{tmp_path}/vendor:{tmp_path}/system")
    assert expand(["vendor@1..2"])[0] == ["vendor@1.0"]


@pytest.mark.parametrize(
    ("name", "version", "message"),
    [
        ("mine", "25.3.5", r"mine was asked for, but .* 26.2.3"),
        ("lavapipe@1.2.3", None, "cannot name a driver"),
        ("../mine", None, "cannot name a driver"),
        ("0", None, "cannot name a driver"),
    ],
)
def test_a_wrong_registration_is_not_kept(name, version, message, tmp_path):
    with pytest.raises(TracetoolError, match=message):
        register(name, named_driver("lavapipe").manifest, {}, version=version)
    assert not (tmp_path / "config").exists()


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("x@25.3.4..26.0.3", ["25.3.4", "25.10.0", "26.0.3"]),
        ("x@25.3.4..x@25.3.4", ["25.3.4"]),
        ("x@25.4..26.0", ["25.10.0", "26.0.3"]),
        ("x@26..", ["26.0.3", "26.1.6"]),
        ("x@..25", ["25.3.4", "25.10.0"]),
    ],
)
def test_a_range_is_ordered_by_number_and_includes_its_ends(text, wanted):
    assert VersionRange.parse(text).pick(["26.1.6", "25.10.0", "26.0.3", "25.3.4"]) == [f"x@{v}" for v in wanted]


def test_a_version_is_the_drivers_own_and_whole():
    assert has_version("580.65.06", "580.65") and has_version("Mesa 26.0.0-devel (git-1a2b)", "git-1a2b")
    assert not has_version("580.65.06", "580.6") and not has_version("Mesa 25.3.5 (LLVM 21.1.8)", "21.1.8")
