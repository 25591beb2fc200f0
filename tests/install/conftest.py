import subprocess
import sys

import pytest

from support import ROOT


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """What `make wheels` writes, for two of its targets."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, ROOT / "release/wheels.py", "-o", folder, "x86_64", "win_amd64"], check=True)
    return folder
