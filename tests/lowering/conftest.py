import pytest

from tracetool.devices.select import open_device


@pytest.fixture(scope="session")
def old_lavapipe():
    """It has no cooperative matrices."""
    with open_device("lavapipe@25.3.5") as device:
        yield device


@pytest.fixture(params=["lavapipe", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue(request.param)
