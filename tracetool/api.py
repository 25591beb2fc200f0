"""The Python API, whose names are attributes of `tracetool`."""

import gc
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tracetool.frame_stack import in_one_block

if TYPE_CHECKING:
    from tracetool.capture.launcher import capture as capture_trace
    from tracetool.capture.settings import CaptureOptions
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
    from tracetool.workflows.bisect.bisection import bisect
    from tracetool.workflows.bisect.journal import BisectOptions
    from tracetool.workflows.bisect.switches import try_switches
    from tracetool.workflows.changes import Changes, with_changes
    from tracetool.workflows.check import check
    from tracetool.workflows.compile import compile_trace
    from tracetool.workflows.diff import diff
    from tracetool.workflows.explain import explain
    from tracetool.workflows.export import export
    from tracetool.workflows.info import info
    from tracetool.workflows.minimize import MinimizeOptions, minimize
    from tracetool.workflows.record import record
    from tracetool.workflows.replay import replay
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

# Each loads on first use: together they take longer than a replay, and a driver can start while the others load.
_PLACES = {
    "capture_trace": "capture.launcher:capture",
    "CaptureOptions": "capture.settings:CaptureOptions",
    "Device": "devices.base:Device",
    "DeviceInfo": "devices.base:DeviceInfo",
    "Execution": "devices.base:Execution",
    "RunOptions": "devices.base:RunOptions",
    "list_devices": "devices.select:list_devices",
    "open_device": "devices.select:open_device",
    "TraceError": "errors:TraceError",
    "TracetoolError": "errors:TracetoolError",
    "UnsupportedError": "errors:UnsupportedError",
    "Texels": "trace.build:Texels",
    "build_dispatch": "trace.build:build_dispatch",
    "glsl_shader": "trace.build:glsl_shader",
    "specialize": "trace.build:specialize",
    "Sampler": "trace.images:Sampler",
    "Buffer": "trace.model:Buffer",
    "Dispatch": "trace.model:Dispatch",
    "Kernel": "trace.model:Kernel",
    "Memory": "trace.model:Memory",
    "Shader": "trace.model:Shader",
    "Trace": "trace.model:Trace",
    "open_trace": "trace.reader:open_trace",
    "write_trace": "trace.writer:write_trace",
    "CompareOptions": "verdict.comparison:CompareOptions",
    "compare": "verdict.judge:compare",
    "Result": "verdict.results:Result",
    "bisect": "workflows.bisect.bisection:bisect",
    "BisectOptions": "workflows.bisect.journal:BisectOptions",
    "try_switches": "workflows.bisect.switches:try_switches",
    "Changes": "workflows.changes:Changes",
    "with_changes": "workflows.changes:with_changes",
    "check": "workflows.check:check",
    "compile_trace": "workflows.compile:compile_trace",
    "diff": "workflows.diff:diff",
    "explain": "workflows.explain:explain",
    "export": "workflows.export:export",
    "info": "workflows.info:info",
    "MinimizeOptions": "workflows.minimize:MinimizeOptions",
    "minimize": "workflows.minimize:minimize",
    "record": "workflows.record:record",
    "replay": "workflows.replay:replay",
    "report": "workflows.report:report",
}


def __getattr__(name: str) -> Any:
    if name not in _PLACES:
        raise AttributeError(f"module 'tracetool' has no attribute {name!r}")
    was_collecting = gc.isenabled()
    gc.disable()  # Imports make many objects and no garbage.
    try:
        found = globals()[name] = in_one_block(lambda: resolve_name(f"tracetool.{_PLACES[name]}"))
    finally:
        if was_collecting:
            gc.enable()
    return found
