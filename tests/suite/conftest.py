import pytest

import tracetool


@pytest.fixture(scope="module")
def reference():
    with tracetool.open_device("reference") as device:
        yield device
