"""`pytest --tracetool` collects traces as tests. pytest loads this for everyone, so until then it only adds options."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tracetool", "replaying traces as tests")
    group.addoption("--tracetool", action="store_true", help="Collect tracetool traces as tests.")
    group.addoption("--tracetool-device", metavar="DEVICE", help="As `tracetool replay --device`.")
    group.addoption("--tracetool-known-failures", metavar="FILE", action="append", help="As `--known-failures`.")
    group.addoption("--tracetool-exact", action="store_true", help="As `--exact`.")
    group.addoption("--tracetool-native", action="store_true", help="As `--native`.")
    group.addoption("--tracetool-timeout", metavar="SECONDS", type=float, help="As `--timeout`.")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("tracetool") or config.getoption("tracetool_device"):
        from tracetool.pytest_traces import TracePlugin

        config.pluginmanager.register(TracePlugin(config), "tracetool-traces")
