"""The Python API, whose names are attributes of `tracetool`."""

from tracetool.capture.launcher import capture as capture_trace
from tracetool.capture.settings import CaptureOptions
from tracetool.devices.base import Device, DeviceInfo, Execution, RunOptions
from tracetool.devices.select import list_devices, open_device
from tracetool.errors import TraceError, TracetoolError, UnsupportedError
from tracetool.trace.build import build_dispatch, glsl_shader, specialize
from tracetool.trace.model import Buffer, Dispatch, Kernel, Memory, Shader, Trace
from tracetool.trace.reader import open_trace
from tracetool.trace.writer import write_trace
from tracetool.verdict.compare import CompareOptions, compare
from tracetool.verdict.results import Result
from tracetool.workflows.bisect.journal import BisectOptions
from tracetool.workflows.bisect.run import bisect
from tracetool.workflows.changes import Changes, with_changes
from tracetool.workflows.check import check
from tracetool.workflows.diff import diff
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
    "Shader",
    "Trace",
    "TraceError",
    "TracetoolError",
    "UnsupportedError",
    "bisect",
    "build_dispatch",
    "capture_trace",
    "check",
    "compare",
    "diff",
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
    "with_changes",
    "write_trace",
]
