from tracetool.devices import drivers


def driver_environment(spec: str) -> dict[str, str]:
    driver = drivers.named_driver(spec)
    assert driver
    return driver.environment() | ({} if drivers.machine_has_loader() else drivers.own_loader_environment())


def open_device(spec):
    raise NotImplementedError("the Vulkan device is being written")
