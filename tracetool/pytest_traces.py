"""The pytest plug-in, once it is switched on: one test for each trace."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from tracetool.cli.printing import printable
from tracetool.cli.regression import describe, headline
from tracetool.devices.base import RunOptions
from tracetool.devices.select import open_device
from tracetool.errors import TracetoolError
from tracetool.trace.bundle import MANIFEST
from tracetool.trace.discovery import is_trace_zip
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.verdict.comparison import CompareOptions
from tracetool.workflows.regression.assessment import Assessment, assess
from tracetool.workflows.regression.known import KnownFailures
from tracetool.workflows.regression.replays import ReplayJob, run_trace
from tracetool.workflows.workers import LocalHost

_SHOWN_IN_FULL = 10


class TracePlugin:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        option = config.option
        config.addinivalue_line("markers", "tracetool: a trace that is replayed")
        timeout = DEFAULT_TIMEOUT if option.tracetool_timeout is None else option.tracetool_timeout
        if not 0 < timeout <= 1e6:
            raise pytest.UsageError("--tracetool-timeout takes a positive number of seconds")
        run = RunOptions(timeout, option.tracetool_native)
        self._job = ReplayJob(run=run, comparison=CompareOptions(exact=option.tracetool_exact))
        try:
            self._known = KnownFailures(*map(Path, option.tracetool_known_failures or ()))
        except TracetoolError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if file_path.name == MANIFEST or is_trace_zip(file_path):
            return TraceFile.from_parent(parent, path=file_path)
        return None

    def replay(self, path: Path) -> Assessment:
        return assess(run_trace(path, self._host, self._job), self._known)

    @cached_property
    def _host(self) -> LocalHost:
        spec = self._config.option.tracetool_device
        device = open_device(spec)
        self._config.add_cleanup(device.close)
        return LocalHost(spec, device)


class TraceFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        item = TraceItem.from_parent(self, name="replay")
        item.add_marker("tracetool")
        yield item


class TraceItem(pytest.Item):
    def runtest(self) -> None:
        plugin = self.config.pluginmanager.get_plugin("tracetool-traces")
        assert isinstance(plugin, TracePlugin)
        assessment = plugin.replay(self.path)
        if assessment.run.error:
            raise TracetoolError(assessment.run.error)
        if bad := assessment.having("failure") + assessment.having("unexpected-pass"):
            more = f"... and {len(bad) - _SHOWN_IN_FULL:,} more" if len(bad) > _SHOWN_IN_FULL else ""
            pytest.fail("".join(map(describe, bad[:_SHOWN_IN_FULL])) + more, pytrace=False)
        if assessment.exit_code:
            undecided = assessment.having("undecided")
            pytest.skip(printable(headline(undecided[0])) if undecided else "there is no dispatch")
        if known := assessment.having("known"):
            pytest.xfail(printable(headline(known[0])))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, TracetoolError):
            return printable(str(excinfo.value))
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.nodeid
