"""The options and measurements of a bisection, and the state file that keeps them across a reboot."""

import os
from collections import defaultdict
from dataclasses import field, replace
from pathlib import Path

import msgspec

from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass
from tracetool.output import atomic_file, check_target
from tracetool.trace.data import digest
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.trace.model import Trace
from tracetool.verdict.comparison import CompareOptions
from tracetool.workflows.bisect.measurement import Measurement, Runs


@dataclass(frozen=True)
class BisectOptions:
    dispatches: tuple[int, ...] | None = None
    comparison: CompareOptions = field(default_factory=CompareOptions)
    """With `exact`, versions are compared with each other, bit for bit."""
    slower: float | None = None
    """Look for a change in speed of at least this fraction, such as 0.2."""
    repeat: int = 1
    every: bool = False
    """Test every version."""
    timeout: float = DEFAULT_TIMEOUT
    device: str | None = None
    """With a state file: the machine's device whose driver the user replaces."""
    compile_only: bool = False
    """A version passes if it compiles the kernels. Nothing is run."""


@dataclass(frozen=True)
class State:
    trace: str
    fingerprint: str
    versions: tuple[str, ...]
    options: BisectOptions
    skipped: tuple[str, ...]
    measurements: tuple[tuple[str, Measurement], ...]

    @property
    def conditions(self) -> tuple[object, ...]:
        """What must stay the same for earlier measurements to count."""
        options = self.options
        timed = options.slower is not None and [options.dispatches]
        return self.fingerprint, options.comparison, options.device, options.timeout, timed, options.compile_only


class Journal:
    def __init__(self) -> None:
        self.measurements: list[tuple[str, Measurement]] = []
        self.runs: dict[str, dict[int, Runs]] = defaultdict(dict)
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.problems: dict[str, str] = {}
        self.drivers: dict[str, str] = {}
        """What each version's driver reported, in the order of testing."""

    def add(self, version: str, measurement: Measurement) -> None:
        self.measurements.append((version, measurement))
        self.drivers[version] = self.drivers.get(version) or measurement.driver
        for index, runs in measurement.dispatches.items():
            self.runs[version][index] = self.runs[version].get(index, Runs()) + runs
        if measurement.seconds is not None:
            self.seconds[version].append(measurement.seconds)
        if measurement.problem:
            self.problems[version] = measurement.problem


def read_state(path: Path) -> State:
    try:
        return msgspec.json.decode(path.read_bytes(), type=State)
    except FileNotFoundError:
        raise TracetoolError(f"{path} does not exist; give a trace and versions to start a bisection") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise TracetoolError(f"{path} is not the state of a bisection by this version, and is kept ({error})") from None


def resume(path: Path, fresh: State) -> State:
    """Adds the file's skipped versions and measurements to `fresh`."""
    check_target(path, force=True, recognise=lambda each: bool(read_state(each)))
    if not path.exists() or not path.stat().st_size:
        return fresh
    kept = read_state(path)
    if kept.conditions != fresh.conditions:
        other = "trace" if kept.fingerprint != fresh.fingerprint else "set of options"
        raise TracetoolError(f"{path} holds a bisection with another {other}; delete it, or name another file")
    return replace(fresh, skipped=tuple(dict.fromkeys(kept.skipped + fresh.skipped)), measurements=kept.measurements)


def write_state(path: Path, state: State) -> None:
    with atomic_file(path) as staged, staged.open("wb") as file:
        file.write(msgspec.json.encode(state))
        # The next driver may well take the machine down.
        file.flush()
        os.fsync(file.fileno())


def fingerprint(trace: Trace) -> str:
    """Hashes the work and its recording, whatever the trace's name or container."""
    parts: list[object] = []
    for each in trace.dispatches:
        if kernel := each.kernel:
            parts += kernel.shader.key, kernel.entry, kernel.specialization, kernel.subgroup_size, sorted(kernel.robust)
        parts += each.groups, each.base_group, each.push_constants
        parts += [(b.set, b.binding, b.element, b.memory, b.offset, b.size) for b in each.buffers]
        parts += [repr((b.image, b.sampler)) for b in each.buffers if b.image or b.sampler]
        parts += [(m.before.key, m.after and m.after.key, m.address, m.allocation) for m in each.memories]
    return digest(msgspec.json.encode(parts)).hex()
