"""The confinement of the driver's process: what it denies, what keeps working, and that it accuses no driver."""

import json
import os
import pickle
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest

from device_cases import passes, scale, wild, words
from support import gemm, glsl_kernel
from systems import IS_WINDOWS, linux_only, skip_unless_linux
from tracetool.devices.drivers import named_driver
from tracetool.devices.select import open_device
from tracetool.devices.vulkan.control import control_dispatch
from tracetool.devices.vulkan.file_broker import start_broker
from tracetool.devices.vulkan.replies import load_reply
from tracetool.errors import UnsupportedError
from tracetool.toolchain import cache_folder
from tracetool.tools import run_tool
from tracetool.trace.build import build_dispatch
from tracetool.trace.reader import open_trace

if not IS_WINDOWS:
    from tracetool.system import sandbox

confined = linux_only("confinement")
needs_landlock = (
    confined if IS_WINDOWS else pytest.mark.skipif(not sandbox.landlock_version(), reason="the kernel has no Landlock")
)


def compile_library(source, library, *flags):
    library.parent.mkdir(parents=True, exist_ok=True)
    options = ["-std=c++17", "-Wall", "-Werror", "-shared", "-fPIC", "-Wl,--as-needed", "-x", "c++", "-"]
    command = [os.environ.get("CXX", "c++"), *options, "-x", "none", "-o", library, *flags, "-ldl"]
    subprocess.run(command, input=source, text=True, check=True)
    return library


@pytest.fixture(scope="session")
def probe_library(tmp_path_factory):
    skip_unless_linux("confinement")
    source = Path(__file__).with_name("probe.cpp").read_text()
    return compile_library(source, tmp_path_factory.mktemp("probe") / "probe.so")


@pytest.fixture
def probe(probe_library, tmp_path, monkeypatch):
    """Makes attempts from inside the driver's process, through a preloaded library, and returns how each went."""

    def attempt(*attempts, device="lavapipe"):
        dispatch, results = scale(), tmp_path / "results.txt"
        with monkeypatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(probe_library))
            patch.setenv("TRACETOOL_DRIVER_VARIABLES", "PROBE,PROBE_FILE,PROBE_THREAD")
            patch.setenv("PROBE", "\n".join(attempts))
            patch.setenv("PROBE_FILE", str(results))
            with open_device(device) as opened:
                assert passes(dispatch, opened.run(dispatch))
        return results.read_text().split()

    return attempt


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home folder with a secret in it. The cache stays where it is."""
    monkeypatch.setenv("TRACETOOL_CACHE", str(cache_folder()))
    monkeypatch.setenv("HOME", str(folder := tmp_path / "home"))
    folder.mkdir()
    (folder / "secret").write_text("hunter2")
    return folder


def process_file(device, name):
    return Path(f"/proc/{device._starting.child._process.pid}/{name}").read_text()


@confined
def test_the_process_has_drivers_variables_and_no_secrets_or_privileges(monkeypatch):
    kept = ["MESA_X", "RADV_DEBUG", "ACO_DEBUG", "INTEL_DEBUG", "NAK_DEBUG", "NVK_DEBUG", "LP_X", "GALLIVM_X"]
    kept += ["__GL_X", "__NV_PRIME_RENDER_OFFLOAD", "VK_X", "DRI_PRIME"]
    for name in kept:
        monkeypatch.setenv(name, "kept")
    for name in ("GITHUB_TOKEN", "DATABASE_URL", "AMD_API_KEY", "SSH_AUTH_SOCK"):
        monkeypatch.setenv(name, "hunter2")
    with open_device("lavapipe") as device:
        assert device.capabilities.protections.environment
        environment, status = process_file(device, "environ"), process_file(device, "status")
    assert "hunter2" not in environment
    assert {f"{name}=kept" for name in kept} <= set(environment.split("\0"))
    fields = dict(line.split(":\t", 1) for line in status.splitlines() if ":\t" in line)
    assert fields["NoNewPrivs"] == "1" and int(fields["CapPrm"], 16) in (0, 2)


@needs_landlock
def test_files_beyond_the_drivers_own_are_denied(probe, home, tile, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(home))
    monkeypatch.setenv("MESA_SHADER_DUMP_PATH", str(home))
    monkeypatch.chdir(home)
    attempts = [f"read {home}/secret", f"write {home}/new", f"chmod {home}/secret", f"read {tile}/a.npy"]
    attempts += [f"read /proc/{os.getpid()}/environ", f"write {sandbox.__file__}", f"read {__file__}"]
    assert probe(*attempts, "read /proc/self/maps", "write /dev/null") == ["EACCES"] * len(attempts) + ["ok", "ok"]
    monkeypatch.setenv("TRACETOOL_CONFINE", "0")
    assert probe(*attempts[:4]) == ["ok"] * 4


def test_listeners_on_this_machine_cannot_be_reached(probe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        stack.enter_context(socket.create_server("stream", family=socket.AF_UNIX))
        stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind("datagrams")
        attempts = [f"tcp {tcp.getsockname()[1]}", f"udp {udp.getsockname()[1]}", "unix stream", "datagram datagrams"]
        assert probe(*attempts) == ["EACCES"] * 4
        monkeypatch.setenv("TRACETOOL_CONFINE", "0")
        assert probe(*attempts) == ["ok"] * 4


@needs_landlock
def test_a_thread_from_before_the_confinement_is_reached_or_reported(probe_library, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(probe_library))
    monkeypatch.setenv("TRACETOOL_DRIVER_VARIABLES", "PROBE_THREAD")
    monkeypatch.setenv("PROBE_THREAD", "1")
    with open_device("lavapipe") as device:
        assert device.capabilities.protections.files == sandbox.can_restrict_all_threads()


@confined
def test_the_broker_opens_a_traces_data_and_not_what_lies_beside_it(tile):
    (tile / "secret").write_text("hunter2")
    pickle.dumps(open_trace(tile).dispatches[0].memories)
    with socket.socket(fileno=start_broker()) as connection:

        def opens(name):
            connection.send(f"{tile}/{name}".encode())
            return [os.close(file) for file in socket.recv_fds(connection, 1, 1)[1]] != []

        assert [opens(name) for name in ("a.npy", "secret", "a.npy/../secret", "")] == [True, False, False, False]


@pytest.mark.parametrize("value", [print, subprocess.Popen, np.zeros(1), run_tool, start_broker])
def test_a_reply_can_call_nothing_in_the_parent(value):
    with pytest.raises(pickle.UnpicklingError, match="may not hold"):
        load_reply(pickle.dumps(value))


def test_dump_folders_and_log_files_that_variables_name_are_written(probe, home, monkeypatch):
    monkeypatch.setenv("MESA_SPIRV_DUMP_PATH", str(home / "dumps"))
    monkeypatch.setenv("MESA_LOG_FILE", str(home / "mesa.log"))
    assert probe(f"write {home}/dumps/new", f"write {home}/mesa.log") == ["ok", "ok"]


def test_a_debug_variable_steers_the_driver(monkeypatch):
    monkeypatch.setenv("LP_NATIVE_VECTOR_WIDTH", "128")
    with open_device("lavapipe") as device:
        assert device.info.subgroup_size == 4


@pytest.mark.parametrize("found_by", ["rpath", "LD_LIBRARY_PATH"])
def test_a_driver_built_in_a_home_folder_finds_its_libraries(probe, home, monkeypatch, found_by):
    manifest = json.loads(named_driver("lavapipe").manifest.read_text())
    lavapipe = manifest["ICD"]["library_path"]
    needed = compile_library(f'const char* path() {{ return "{lavapipe}"; }}', home / "llvm/lib/libneeded.so")
    late = compile_library("int late;", home / "mesa/build/liblate.so")
    source = """#include <dlfcn.h>
        const char* path();
        template <class... A> void* call(const char* name, A... arguments) {
            return ((void* (*)(A...))dlsym(dlopen(path(), RTLD_NOW), name))(arguments...); }
        extern "C" int vk_icdNegotiateLoaderICDInterfaceVersion(void* v) { return (long)call(__func__, v); }
        extern "C" void* vk_icdGetInstanceProcAddr(void* i, char* name) { return call(__func__, i, name); }
        extern "C" void* vk_icdGetPhysicalDeviceProcAddr(void* i, char* name) { return call(__func__, i, name); }"""
    flags = [f"-L{needed.parent}", "-lneeded"]
    if found_by == "rpath":
        flags.append(f"-Wl,-rpath,{needed.parent}")
    else:
        monkeypatch.setenv(found_by, str(needed.parent))
    manifest["ICD"]["library_path"] = str(compile_library(source, home / "mesa/build/libdriver.so", *flags))
    (home / "mesa/icd.json").write_text(json.dumps(manifest))
    assert probe(f"load {late}", device=str(home / "mesa/icd.json")) == ["ok"]


def test_an_old_lavapipe_has_a_folder_for_its_memory(monkeypatch):
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    with open_device("lavapipe@25.2.8") as device:
        dispatch = scale()
        assert passes(dispatch, device.run(dispatch))


@needs_landlock
def test_a_driver_that_fails_only_when_confined_is_not_accused(faulty_driver, monkeypatch):
    monkeypatch.setenv("FAULT", "file to run")
    with open_device(faulty_driver) as device:
        execution = device.run(scale())
    assert execution.status == "unsupported" and "TRACETOOL_CONFINE=0" in execution.reason

    monkeypatch.setenv("FAULT", "file to start")
    with open_device(faulty_driver) as device, pytest.raises(UnsupportedError, match="TRACETOOL_CONFINE=0"):
        device.run(scale())

    monkeypatch.setenv("TRACETOOL_CONFINE", "0")
    with open_device(faulty_driver) as device:
        assert device.run(scale()).status == "ok" and not any(astuple(device.capabilities.protections))


def test_a_first_dispatch_that_crashes_is_still_a_crash(lavapipe):
    assert lavapipe.run(control_dispatch()).status == "ok"
    with open_device("lavapipe") as device:
        assert device.run(wild(True)).status == "crash"


def test_the_memory_bound_is_unsupported_and_grows_with_the_buffers(monkeypatch):
    # Each invocation keeps 192 KiB across a barrier, so each of lavapipe's threads takes 192 MiB: 3 GiB in all.
    monkeypatch.setenv("LP_NUM_THREADS", "16")
    greedy = glsl_kernel("""#version 460
        layout(local_size_x = 1024) in;
        layout(binding = 0) buffer B { uint b[]; };
        void main() {
            uint own[49152];
            for (uint i = 0; i < 384; i++) own[i * 128 + b[0]] = i;
            barrier();
            b[1] = own[b[0]]; }""")
    arrays = [np.zeros(30 << 20, np.float32)] * 2
    large = build_dispatch(scale().kernel, (1, 1, 1), arrays, push_constants=bytes(4))
    monkeypatch.setenv("TRACETOOL_DRIVER_MEMORY", "600")
    with open_device("lavapipe") as device:
        assert device.run(build_dispatch(greedy, (1, 1, 1), [words(0, 0)])).status == "ok"
        execution = device.run(build_dispatch(greedy, (1024, 1, 1), [words(0, 0)]))
        assert execution.status == "unsupported" and "memory bound of 600 MiB" in execution.reason
        assert device.run(large).status == "ok"
        skip_unless_linux("the peak of another process")
        assert int(process_file(device, "status").partition("VmHWM:")[2].split()[0]) > 600 << 10


@needs_landlock
def test_a_tool_reads_only_its_own_folder(tmp_path):
    (tmp_path / "own").mkdir()
    for name in ("own/a.spv", "a.spv"):
        (tmp_path / name).write_bytes(control_dispatch().kernel.shader.code)
    statuses = [
        run_tool("spirv-val", [name], timeout=60, folder=str(tmp_path / "own")) for name in ("a.spv", "../a.spv")
    ]
    assert [each.returncode for each in statuses] == [0, 1]
    assert (tmp_path / "a.spv").read_bytes()  # This thread is as free as it was.


@confined
def test_devices_verbose_lists_the_protections():
    command = [sys.executable, "-m", "tracetool", "devices", "--device", "lavapipe", "--verbose", "--json"]
    [device] = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["devices"]
    expected = dict.fromkeys(["environment", "privileges", "network", "memory"], True)
    assert device["confinement"] == expected | {"files": bool(sandbox.landlock_version())}


@pytest.mark.gpu
@confined
def test_a_gpu_runs_confined(gpu, tile):
    protections = gpu.capabilities.protections
    assert protections.environment and protections.privileges and protections.network and protections.memory
    for dispatch in (scale(), control_dispatch(), gemm(), open_trace(tile).dispatches[0]):
        execution = gpu.run(dispatch)
        assert execution.status == "ok", execution.reason
    assert protections.files == bool(sandbox.landlock_version())
