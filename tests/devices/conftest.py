import json
import os
import subprocess
from pathlib import Path

import pytest

from tracetool.devices.drivers import named_driver


@pytest.fixture(scope="session")
def faulty_driver(tmp_path_factory):
    """The manifest of faulty_driver.cpp."""
    os.environ["TRACETOOL_DRIVER_VARIABLES"] = "FAULT,MARKER"
    folder = tmp_path_factory.mktemp("faulty")
    manifest = json.loads(named_driver("lavapipe").manifest.read_text())
    source, library = Path(__file__).with_name("faulty_driver.cpp"), folder / "faulty.so"
    lavapipe = f'-DLAVAPIPE="{manifest["ICD"]["library_path"]}"'
    # Without the system's C++ runtime, which may be older than the one that lavapipe brings.
    flags = ["-std=c++17", "-Wall", "-Werror", "-shared", "-fPIC", "-fno-threadsafe-statics", "-Wl,--as-needed"]
    defines = [lavapipe, f'-DNEEDS="{source}"']
    subprocess.run([os.environ.get("CXX", "c++"), *flags, *defines, source, "-o", library, "-ldl"], check=True)
    manifest["ICD"]["library_path"] = str(library)
    (folder / "faulty.json").write_text(json.dumps(manifest))
    return str(folder / "faulty.json")
