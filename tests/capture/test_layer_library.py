"""The layer must load into applications that bring their own C++ runtime."""

import subprocess

from systems import linux_only
from tracetool.capture.application import LAYER_FOLDER

pytestmark = linux_only("ELF; tests/install has Windows's library")
LIBRARY = LAYER_FOLDER / "libcapture_layer.so"


def test_it_exports_only_its_entry_point():
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", LIBRARY], text=True)
    assert [line.split()[-1] for line in symbols.splitlines()] == ["vkNegotiateLoaderLayerInterfaceVersion"]


def test_it_needs_no_cxx_runtime():
    needed = subprocess.check_output(["readelf", "--dynamic", LIBRARY], text=True)
    assert "libc.so" in needed and "libstdc++" not in needed and "libgcc" not in needed
