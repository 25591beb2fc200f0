"""Running our own application, scenarios/, under capture, and checking the trace against what it logged."""

import ast
import json
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tracetool import CaptureOptions, capture_trace
from tracetool.capture.settings import Capture
from tracetool.trace.events import Dispatched, Submit
from tracetool.trace.model import Trace
from tracetool.trace.reader import open_trace

PROGRAM = Path(__file__).parent / "scenarios"
GROUPS = ["descriptors", "addresses", "commands", "memory", "pipelines", "graphics", "ordering"]


def scenarios_of(group):
    nodes = ast.parse((PROGRAM / f"{group}.py").read_text()).body
    return [node.name for node in nodes if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")]


SCENARIOS = [(group, name) for group in GROUPS for name in scenarios_of(group)]


def command(*names, tile=8, lanes=8):
    return [sys.executable, str(PROGRAM), "--tile", str(tile), "--lanes", str(lanes), *map(str, names)]


@dataclass
class Run:
    result: Capture
    trace: Trace | None
    logged: dict
    """The outputs that each scenario expects."""
    printed: str

    def dispatches(self, scenario):
        return [each for each in self.trace.dispatches if each.name.split("/")[0] == scenario]

    def events(self, scenario):
        """From the scenario's first Submit with a dispatch, up to the next scenario's."""
        events, start, submit = list(self.trace.timeline.events), None, 0
        for position, event in enumerate(events):
            submit = position if isinstance(event, Submit) else submit
            if isinstance(event, Dispatched):
                is_own = self.trace.dispatches[event.index].name.split("/")[0] == scenario
                if start is not None and not is_own:
                    return events[start:submit]
                start = submit if is_own and start is None else start
        return events[start:]

    def check_outputs(self, scenario):
        """Each dispatch has, among its recorded outputs, the bytes that the application read back or worked out."""
        dispatches, outputs = self.dispatches(scenario), self.logged[scenario]
        assert len(dispatches) == len(outputs) > 0
        for dispatch, output in zip(dispatches, outputs, strict=True):
            assert not dispatch.unsupported and not dispatch.failure
            assert any(output in data.read().tobytes() for data in dispatch.recording.values())


def run(folder, *names, tile=8, lanes=8, device="lavapipe", environment=None, launch=None, **options):
    """`options` are those of CaptureOptions, and `launch` has more arguments for `capture`."""
    log, path = folder / "log", folder / "trace"
    log.touch()
    with open(folder / "stdout", "w") as stdout:
        words = command("--log", log, *names, tile=tile, lanes=lanes)
        more = {"device": device, "environment": environment, "stdout": stdout.fileno(), **(launch or {})}
        result = capture_trace(words, path, CaptureOptions(**options), **more)
    logged = defaultdict(list)
    for entry in map(json.loads, log.read_text().splitlines()):
        logged[entry["scenario"]].append(bytes.fromhex(entry["output"]))
    return Run(result, open_trace(path) if result.output else None, logged, (folder / "stdout").read_text())
