"""The Python API, whose names are attributes of `tracetool`."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tracetool.devices.base import Device, DeviceInfo, Execution, RunOptions
from tracetool.devices.select import list_devices, open_device
from tracetool.errors import TraceError, TracetoolError, UnsupportedError
from tracetool.trace.build import Texels, build_dispatch, glsl_shader, specialize
from tracetool.trace.images import Sampler
from tracetool.trace.model import Buffer, Dispatch, Kernel, Memory, Shader, Trace
from tracetool.trace.reader import open_trace
from tracetool.trace.writer import write_trace
from tracetool.verdict.comparison import CompareOptions
from tracetool.verdict.judge import compare
from tracetool.verdict.results import Result
from tracetool.workflows.changes import Changes, with_changes
from tracetool.workflows.info import info
from tracetool.workflows.replay import replay

if TYPE_CHECKING:
    from tracetool.capture.launcher import capture as capture_trace
    from tracetool.capture.settings import CaptureOptions
    from tracetool.workflows.bisect.bisection import bisect
    from tracetool.workflows.bisect.journal import BisectOptions
    from tracetool.workflows.bisect.switches import try_switches
    from tracetool.workflows.check import check
    from tracetool.workflows.compile import compile_trace
    from tracetool.workflows.diff import diff
    from tracetool.workflows.explain import explain
    from tracetool.workflows.export import export
    from tracetool.workflows.minimize import MinimizeOptions, minimize
    from tracetool.workflows.record import record
    from tracetool.workflows.report import report

__all__ = [
    "BisectOptions",
    "Buffer",
    "CaptureOptions",
    "Changes",
    "CompareOptions",
    "Device",
    "DeviceInfo",
    "Dispatch",
    "Execution",
    "Kernel",
    "Memory",
    "MinimizeOptions",
    "Result",
    "RunOptions",
    "Sampler",
    "Shader",
    "Texels",
    "Trace",
    "TraceError",
    "TracetoolError",
    "UnsupportedError",
    "bisect",
    "build_dispatch",
    "capture_trace",
    "check",
    "compare",
    "compile_trace",
    "diff",
    "explain",
    "export",
    "glsl_shader",
    "info",
    "list_devices",
    "minimize",
    "open_device",
    "open_trace",
    "record",
    "replay",
    "report",
    "specialize",
    "try_switches",
    "with_changes",
    "write_trace",
]

# Together these take longer to load than a replay takes to run, so each waits for its first use.
_LAZY = {
    "capture_trace": "capture.launcher:capture",
    "CaptureOptions": "capture.settings:CaptureOptions",
    "BisectOptions": "workflows.bisect.journal:BisectOptions",
    "bisect": "workflows.bisect.bisection:bisect",
    "try_switches": "workflows.bisect.switches:try_switches",
    "compile_trace": "workflows.compile:compile_trace",
    "check": "workflows.check:check",
    "diff": "workflows.diff:diff",
    "explain": "workflows.explain:explain",
    "export": "workflows.export:export",
    "MinimizeOptions": "workflows.minimize:MinimizeOptions",
    "minimize": "workflows.minimize:minimize",
    "record": "workflows.record:record",
    "report": "workflows.report:report",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tracetool' has no attribute {name!r}")
    return resolve_name(f"tracetool.{_LAZY[name]}")
