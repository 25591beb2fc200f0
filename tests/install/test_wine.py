"""The Windows wheel's layer and tracetool/system under Wine, whose loader loads no layers, so no driver runs."""

import asyncio
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
import rattler

from tracetool import conda, toolchain

pytestmark = pytest.mark.install

CHECKS = Path(__file__).with_name("windows_checks.py")


def windows_python(prefix):
    async def link():
        records = [await rattler.RepoDataRecord.from_package_archive(file) for file in files]
        await rattler.install(records, prefix, platform=rattler.Subdir("win-64"), show_progress=False)

    files = conda.download("python=3.12", "win-64", toolchain.cache_folder() / "windows-python")
    asyncio.run(link())


@pytest.fixture(scope="module")
def wine(dist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wine")
    programs = {name: shutil.which(name, path="/usr/lib/wine:/usr/bin") for name in ("wine64", "wineserver")}
    assert all(programs.values()), "this test needs Debian's wine64"
    python = toolchain.install("python-for-windows=3.12", windows_python) / "python.exe"
    with zipfile.ZipFile(next(dist.glob("*win_amd64.whl"))) as wheel:
        wheel.extractall(installed := folder / "Program Files é")
    environment = os.environ | {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=",
        "PYTHONPATH": f"Z:{installed}",
        "LC_ALL": "C.UTF-8",
    }

    # Wine's services start with the first program, and would keep its pipes open.
    (folder / "prefix").mkdir()
    subprocess.run([programs["wineserver"], "--persistent=60"], env=environment, check=True)
    subprocess.run([programs["wine64"], "wineboot"], env=environment, check=True)

    def run(check):
        command = [programs["wine64"], python, CHECKS, check]
        done = subprocess.run(command, env=environment, input=b"", capture_output=True, timeout=600)
        return done.returncode, (done.stdout + done.stderr).decode(errors="replace")

    yield run
    subprocess.run([programs["wineserver"], "--kill"], env=environment)


@pytest.mark.parametrize(
    "check",
    [
        "messages_outlive_a_crash",
        "the_registry_is_left_clean",
        "a_job",
        "removing_a_file_that_is_being_written",
        "replacing_an_open_file",
        "ctrl_c_ends_a_wait",
        "asking",
    ],
)
def test_on_windows(wine, check):
    status, printed = wine(check)
    assert status == 0 and f"{check} passed" in printed, printed


def test_the_layer_needs_no_runtime(dist, tmp_path):
    with zipfile.ZipFile(next(dist.glob("*win_amd64.whl"))) as wheel:
        library = wheel.extract("tracetool/_built/layer/libcapture_layer.dll", tmp_path)
    lines = subprocess.check_output(["objdump", "-p", library], text=True).splitlines()
    needed = [line.split()[-1] for line in lines if "DLL Name" in line]
    assert [name for name in needed if not name.startswith("api-ms-win-crt-")] == ["KERNEL32.dll"]
