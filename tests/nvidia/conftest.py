import pytest


@pytest.fixture(scope="session")
def nvidia(gpu):
    if not gpu.info.vector_products:
        pytest.skip("the GPU has no cooperative vectors")
    return gpu
