"""The failing device's machine code for the shader in trace.zip, where its driver shows it."""

from dataclasses import replace

from tracetool.devices.base import Device, RunOptions
from tracetool.text import printable
from tracetool.trace.model import Dispatch
from tracetool.workflows.privacy import public_text
from tracetool.workflows.report.content import Content

_TIMEOUT = 20.0
_MOST_LINES = 20_000


def with_machine_code(content: Content, published: Dispatch, device: Device) -> Content:
    """The driver is given only the published dispatch, so its answer holds nothing else of the user's."""
    if device.info.kind in ("reference", "cpu"):
        return content
    execution = device.run(published, RunOptions(_TIMEOUT, compile_only=True))
    lines = []
    for each in execution.executables:
        lines += [f"; {each.name}", *(f"; {name}: {value}" for name, value in each.statistics.items())]
        lines += [line for text in list(each.code.values())[-1:] for line in text.expandtabs(4).splitlines()]
    if not lines:
        return content
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["; `tracetool compile trace.zip -o FOLDER` gives the rest"]
    statement = "report.html has what the driver tells of its machine code for the shader in trace.zip."
    code = tuple(printable(public_text(line)) for line in lines)
    return replace(content, machine_code=code, data=(*content.data, statement))
