"""From `--device` to a driver and a device."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from device_cases import passes, scale
from systems import linux_only
from tracetool.devices import drivers
from tracetool.devices.select import driver_environment, list_devices, open_device
from tracetool.errors import TracetoolError


@pytest.fixture
def two_devices(faulty_driver, monkeypatch):
    """A machine with lavapipe and something that calls itself a GPU."""
    manifests = [str(drivers.named_driver("lavapipe").manifest), faulty_driver]
    monkeypatch.setenv("VK_DRIVER_FILES", os.pathsep.join(manifests))


def name_of(spec):
    with open_device(spec) as device:
        return device.info.name


def seen_by_application(variables):
    script = """
import vulkan as vk
instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(), None)
for device in vk.vkEnumeratePhysicalDevices(instance):
    print(vk.vkGetPhysicalDeviceProperties(device).deviceName)
"""
    command = [sys.executable, "-c", script]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=True
    ).stdout.splitlines()


def test_lavapipe_describes_itself(lavapipe):
    info = lavapipe.info
    assert (info.kind, info.driver, info.subgroup_sizes, info.problem) == ("cpu", "llvmpipe", (8,), None)
    assert drivers.PINNED_LAVAPIPE in info.driver_version
    assert sorted(map(str, info.products)) == [
        "8×8×8 f16·f16+f16→f16",
        "8×8×8 f16·f16+f32→f32",
        "8×8×8 s8·s8+s32→s32",
        "8×8×8 u8·u8+u32→u32",
    ]
    assert list_devices("lavapipe") == [info]


def test_stray_variables_do_not_change_the_driver(faulty_driver, monkeypatch):
    for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES"):
        monkeypatch.setenv(name, faulty_driver)
    monkeypatch.setenv("VK_LOADER_DRIVERS_DISABLE", "*lvp*")
    monkeypatch.setenv("VK_LOADER_DRIVERS_SELECT", "faulty*")
    monkeypatch.setenv("VK_LOADER_VENDOR_ID_FILTER", "0x10de")
    [info] = list_devices("lavapipe@25.3.5")
    assert "25.3.5" in info.driver_version and info.products == ()
    assert seen_by_application(driver_environment("lavapipe@25.3.5")) == [info.name]


def test_a_driver_that_is_not_the_version_asked_for_is_refused(monkeypatch):
    other = drivers.lavapipe("25.3.5").manifest
    monkeypatch.setattr(drivers, "lavapipe", lambda version: drivers.Driver(f"lavapipe@{version}", other, version))
    with pytest.raises(TracetoolError, match=r"lavapipe@26.2.3 was asked for, but .* 25.3.5"):
        name_of("lavapipe@26.2.3")


def test_an_old_lavapipe_runs_without_a_runtime_folder(monkeypatch):
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    dispatch = scale()
    with open_device("lavapipe@25.2.8") as device:
        assert passes(dispatch, device.run(dispatch))


def test_index_name_and_best(two_devices):
    names = [info.name for info in list_devices()]
    assert sorted(name.split()[0] for name in names) == ["Faulty", "llvmpipe"]
    assert [name_of("0"), name_of("1")] == names
    assert name_of(None) == "Faulty 100"
    assert name_of("LLVMpipe").startswith("llvmpipe")
    with pytest.raises(TracetoolError, match=r"10 is none of this machine's devices \(0: "):
        name_of("10")
    with pytest.raises(TracetoolError, match="fits several devices"):
        name_of("l")


def test_an_application_sees_only_the_chosen_device(two_devices):
    assert seen_by_application(driver_environment("faulty")) == ["Faulty 100"]
    [name] = seen_by_application(driver_environment("llvmpipe"))
    assert name.startswith("llvmpipe")


@linux_only("Windows searches PATH last")
def test_an_application_gets_no_library_but_the_loader():
    variables = drivers.own_loader_environment()
    folder = Path(variables["LD_LIBRARY_PATH"].split(os.pathsep)[0])
    assert sorted(each.name for each in folder.iterdir() if each.exists()) == ["libvulkan.so", "libvulkan.so.1"]
    assert driver_environment("lavapipe")["VK_DRIVER_FILES"].endswith(".json:")


def test_no_device_names_the_ways_out(monkeypatch, tmp_path):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    assert list_devices() == []
    with pytest.raises(TracetoolError, match=r"--device lavapipe.*--device reference"):
        name_of(None)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("lavapipe@26", "give a whole version"),
        ("lavapipe@../../x", "give a whole version"),
        ("missing.json", "no such driver manifest"),
        ("broken.json", "broken.json gives no Vulkan device"),
    ],
)
def test_a_wrong_driver_is_explained(spec, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    driver = {"library_path": str(tmp_path / "gone"), "api_version": "1.3.0"}
    Path("broken.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    with pytest.raises(TracetoolError, match=message):
        name_of(spec)


def test_each_lavapipe_has_its_own_shader_cache(tmp_path):
    dispatch = scale()
    for version in ("25.3.5", "26.2.3"):
        with open_device(f"lavapipe@{version}", shader_cache=tmp_path) as device:
            assert passes(dispatch, device.run(dispatch))
    assert sorted(each.name for each in tmp_path.iterdir() if any(each.iterdir())) == [
        "lavapipe-25.3.5",
        "lavapipe-26.2.3",
    ]


def test_the_child_starts_before_numpy_and_imports_nothing_of_the_users(tmp_path):
    (tmp_path / "vulkan.py").write_text("raise SystemExit('imported from the current folder')")
    (tmp_path / "script.py").write_text("""
import sys
from tracetool.devices.select import open_device
print("numpy" in sys.modules)
print(open_device("lavapipe").info.driver)
""")
    environment = os.environ | {"PYTHONPATH": "."}
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("False\nllvmpipe\n", "")


def test_a_portability_driver_is_listed(tmp_path):
    """The loader shows a driver whose manifest says this, as MoltenVK's does, only to an instance that asks."""
    original = drivers.named_driver("lavapipe").manifest
    manifest = json.loads(original.read_text())
    manifest["ICD"]["library_path"] = os.path.normpath(original.parent / manifest["ICD"]["library_path"])
    manifest["file_format_version"], manifest["ICD"]["is_portability_driver"] = "1.0.1", True
    (tmp_path / "portable.json").write_text(json.dumps(manifest))
    assert [each.driver for each in list_devices(str(tmp_path / "portable.json"))] == ["llvmpipe"]
