import json
import os
import subprocess
from pathlib import Path

import pytest

from systems import IS_WINDOWS, LIBRARY_ENDING
from tracetool.devices.drivers import named_driver


@pytest.fixture(scope="session")
def faulty_driver(tmp_path_factory):
    """The manifest of faulty_driver.cpp."""
    os.environ["TRACETOOL_DRIVER_VARIABLES"] = "FAULT,MARKER"
    folder = tmp_path_factory.mktemp("faulty")
    real = named_driver("lavapipe").manifest
    manifest = json.loads(real.read_text())
    source, library = Path(__file__).with_name("faulty_driver.cpp"), folder / f"faulty{LIBRARY_ENDING}"
    paths = {"LAVAPIPE": real.parent / manifest["ICD"]["library_path"], "NEEDS": source}
    defines = [f"-D{name}={json.dumps(os.path.normpath(path))}" for name, path in paths.items()]
    # Without the system's C++ runtime, which may be older than the one that lavapipe brings.
    flags = ["-std=c++17", "-Wall", "-Werror", "-shared", "-fPIC", "-fno-threadsafe-statics", "-Wl,--as-needed"]
    linking = "-static" if IS_WINDOWS else "-ldl"
    subprocess.run([os.environ.get("CXX", "c++"), *flags, *defines, source, "-o", library, linking], check=True)
    manifest["ICD"]["library_path"] = str(library)
    (folder / "faulty.json").write_text(json.dumps(manifest))
    return str(folder / "faulty.json")
