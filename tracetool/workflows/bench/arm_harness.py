"""Arm's benchmarking standard: a description of each family, the enable file that starts it, and its results file."""

import json
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from datetime import date
from importlib.metadata import version
from pathlib import Path
from time import time
from typing import Annotated, Any

import msgspec

from tracetool.errors import TracetoolError
from tracetool.output import check_target, staged_output
from tracetool.workflows.bench.benchmark import Benchmark, TimedDispatch
from tracetool.workflows.bench.timing import TimingOptions
from tracetool.workflows.suite import FAMILIES
from tracetool.workflows.suite.catalog import CatalogEntry, standard_topics

SKIPPED = 77
"""The exit status by which Arm's tests say that the device cannot run them."""

_STANDARD_VERSION = 1
_MOST_RUNS = 100_000
_CAPABILITIES = {"non_interactive": True, "frameless": True, "gpu_fully_deterministic": True, "file_output": False}
_SETTINGS = {"runs": "Timed runs of each case", "warmup": "Runs of each case before those that are timed"}
# The standard names the first; Arm's own Vulkan tests read the second.
_PATH_VARIABLES = ("BENCHMARKING_ENABLE_PATH", "BENCHMARKING_ENABLE_FILE")
_JSON_VARIABLE = "BENCHMARKING_ENABLE_JSON"

_Count = Annotated[int, msgspec.Meta(ge=1, le=_MOST_RUNS)]


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    runs: _Count | None = None
    warmup: _Count | None = None


class EnableFile(msgspec.Struct):
    """An enable file that is meant for us. The last three fields are not read from it."""

    scenes: list[str] = []
    results: str | None = None
    settings: _Settings = msgspec.field(default_factory=_Settings)
    capabilities: dict[str, Any] = {}
    family: str = ""
    document: dict[str, Any] = {}
    started: float = 0.0

    def timing(self, given: TimingOptions) -> TimingOptions:
        return TimingOptions(self.settings.warmup or given.warmup, self.settings.runs or given.runs, given.seconds)

    def chosen(self, entries: Sequence[CatalogEntry]) -> list[CatalogEntry]:
        topics = {entry.topic for entry in entries}
        for scene in self.scenes:
            if scene not in topics:
                raise TracetoolError(f"{target_name(self.family)} has no scene {scene}")
        return [entry for entry in entries if entry.topic in self.scenes or not self.scenes]


def target_name(family: str) -> str:
    return f"tracetool_{family}"


def write_descriptions(folder: Path, device: str | None, force: bool) -> None:
    """Writes a `.bench` file for each family, and beside it the program that a harness starts without arguments."""
    names = [target_name(family) for family in FAMILIES]
    with staged_output(folder, force, [*names, *(f"{name}.bench" for name in names)]) as staged:
        staged.mkdir()
        for family, name in zip(FAMILIES, names, strict=True):
            (staged / f"{name}.bench").write_text(json.dumps(_description(family), indent=2) + "\n")
            command = [sys.executable, "-m", "tracetool", "bench", "--family", family]
            if device:  # A harness starts the program in a folder of its own choice.
                command += ["--device", str(Path(device).absolute()) if Path(device).is_file() else device]
            (staged / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            (staged / name).chmod(0o755)


def _description(family: str) -> dict[str, Any]:
    number = {"type": "number", "min": 1, "max": _MOST_RUNS}
    return {
        "name": target_name(family),
        "description": f"Times and validates the {family} family of tracetool's conformance suite",
        "std_version": _STANDARD_VERSION,
        "scenes": {topic: {"description": f"Every shape of {topic}"} for topic in standard_topics(family)},
        "settings": {name: {"description": text, **number} for name, text in _SETTINGS.items()},
        "capabilities": {name: {"default": value, "modifiable": False} for name, value in _CAPABILITIES.items()},
    }


def read_enable_file(
    environment: Mapping[str, str], families: Sequence[str], warn: Callable[[str], object]
) -> EnableFile | None:
    """None if there is no enable file, or its target is none of these families."""
    path = next(filter(None, map(environment.get, _PATH_VARIABLES)), None)
    if not (path or environment.get(_JSON_VARIABLE)):
        return None
    if path and environment.get(_JSON_VARIABLE):
        warn(f"tracetool: an enable file is named, so {_JSON_VARIABLE} is ignored")
    try:
        document = msgspec.json.decode(Path(path).read_bytes() if path else environment[_JSON_VARIABLE], type=dict)
        if "target" not in document:
            raise msgspec.ValidationError("it has no target")
        family = next((each for each in families if document["target"] == target_name(each)), None)
        if family is None:
            return None
        ours = {"family": family, "document": document, "started": time()}
        enabled = msgspec.convert(document | ours, EnableFile, strict=False)
    except msgspec.MsgspecError as error:
        raise TracetoolError(f"{path or _JSON_VARIABLE} is no enable file: {error}") from None
    for name, value in enabled.capabilities.items():
        if _CAPABILITIES.get(name) != value:
            raise TracetoolError(f"{path or _JSON_VARIABLE} changes the capability {name}, which cannot be changed")
    if enabled.results:
        check_target(Path(enabled.results), force=True, recognise=_is_results_file)
    return enabled


def write_results(enabled: EnableFile, outcome: Benchmark | str) -> int:
    """Writes the timings, or the error that prevented them. Returns the exit status."""
    document: dict[str, Any] = {
        "app_version": version("tracetool"),
        "std_version": _STANDARD_VERSION,
        "date": date.today().isoformat(),
        "enable_file": enabled.document,
        "rendering_backend": "Vulkan",
        "start_time": _milliseconds(enabled.started),
        "stop_time": _milliseconds(time()),
    }
    if isinstance(outcome, str):
        status, document["error"] = 2, outcome
    else:
        status = outcome.exit_code if outcome.dispatches else SKIPPED
        document["platform_info"] = {"device": outcome.device, "driver": outcome.driver}
        document["run_info"] = {"cases": [asdict(case) for case in outcome.dispatches]}
        failed = [f"{case.name}: {case.status}: {case.reason}" for case in outcome.dispatches if case.status != "ok"]
        if status:
            document["error"] = "\n".join(failed) or f"{outcome.device} lacks what every chosen case needs"
        else:
            document["results"] = list(map(_result, outcome.dispatches))
    if enabled.results:
        with staged_output(Path(enabled.results), force=True, recognise=_is_results_file) as staged:
            staged.write_text(json.dumps(document, indent=2) + "\n")
    return status


def _is_results_file(path: Path) -> bool:
    """The standard has earlier results replaced, and a harness may give several programs the same file."""
    try:
        return {"std_version", "enable_file"} <= msgspec.json.decode(path.read_bytes(), type=dict).keys()
    except (msgspec.MsgspecError, UnicodeError):
        return False


def _result(case: TimedDispatch) -> dict[str, Any]:
    """The duration is the wall clock's, as the standard defines it; `run_info` has the device's."""
    start, stop = _milliseconds(case.started), _milliseconds(case.stopped)
    times = {"duration": stop - start, "start_time": start, "stop_time": stop}
    return {"scene": case.name.partition(".")[0], **times, "validated": True}


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
