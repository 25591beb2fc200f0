import socket

import numpy as np
import pytest

from devices.conftest import faulty_driver  # noqa: F401
from tracetool.toolchain import cache_folder


@pytest.fixture(autouse=True)
def own_registry(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACETOOL_CACHE", str(cache_folder()))  # On Windows it would move too.
    for name in ("XDG_CONFIG_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "config"))


@pytest.fixture
def closed_port():
    """Bound, so that nothing else takes it, and not listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def offline(closed_port):
    """Variables that send every download to a closed port."""
    proxies = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"), f"http://127.0.0.1:{closed_port}")
    variables = proxies | {"NO_PROXY": ""}
    return variables | {name.lower(): value for name, value in variables.items()}


@pytest.fixture
def shared_buffer(tmp_path):
    """A hand-written trace whose second dispatch adds to what the first one wrote."""
    folder = tmp_path / "shared"
    folder.mkdir()
    (folder / "add.comp").write_text("#version 450\nlayout(binding = 0) buffer B { uint b; };\nvoid main() { b += 3; }")
    np.save(folder / "six.npy", np.array([6], "u4"))
    (folder / "trace.yaml").write_text("""format: 2
dispatches:
  - {shader: add.comp, groups: [1, 1, 1], buffers: [{binding: 0, name: sum, size: 4}]}
  - {shader: add.comp, groups: [1, 1, 1], buffers: [{binding: 0, name: sum, expected: six.npy}]}
""")
    return folder
