import shutil

import pytest
from hypothesis import HealthCheck, settings

from support import ROOT
from tracetool.devices.select import open_device
from tracetool.errors import TracetoolError

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def lavapipe():
    with open_device("lavapipe") as device:
        yield device


@pytest.fixture(scope="session")
def gpu():
    try:
        device = open_device(None)
        kind = device.info.kind
    except TracetoolError as error:
        pytest.skip(f"no GPU: {error}")
    with device:
        if kind not in ("discrete", "integrated"):
            pytest.skip("no GPU")
        yield device


@pytest.fixture
def tile(tmp_path):
    """A copy of the hand-written trace in traces/tile."""
    return shutil.copytree(ROOT / "traces/tile", tmp_path / "tile")
