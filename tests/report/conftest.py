import os
import subprocess

import pytest

from devices.conftest import faulty_driver  # noqa: F401
from systems import skip_unless_linux
from tracetool import toolchain
from tracetool.devices.drivers import own_loader
from tracetool.devices.select import driver_environment, open_device

HEADERS = "libvulkan-headers=1.3.296.0"


@pytest.fixture(scope="session")
def broken_lavapipe():
    """This release crashes on nearly every shader."""
    with open_device("lavapipe@26.0.3") as device:
        yield device


@pytest.fixture(scope="session")
def reproduce():
    """Builds an exported program, which must give no warning, and runs it from another folder."""

    def run(folder, *arguments, device="lavapipe", env=None):
        skip_unless_linux("building an exported program")
        flags = [
            f"CPPFLAGS=-I{toolchain.install(HEADERS) / 'include'}",
            f"LDFLAGS=-L{own_loader().parent}",
            "CFLAGS=-std=c11 -Wall -Wextra -Wpedantic -Wshadow -Werror",
        ]
        built = subprocess.run(["make", "-C", folder, *flags], capture_output=True, text=True)
        assert built.returncode == 0, built.stderr
        environment = {**os.environ, **driver_environment(device), **(env or {})}
        command = [folder / "reproduce", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)

    return run
