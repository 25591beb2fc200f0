import pytest

import tracetool
from devices.conftest import faulty_driver  # noqa: F401


@pytest.fixture(scope="module")
def reference():
    with tracetool.open_device("reference") as device:
        yield device
