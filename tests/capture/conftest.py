from devices.conftest import faulty_driver  # noqa: F401
