"""Tries a driver's debug switches one by one, to find the part of the driver that a failure comes from."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from tracetool.devices.select import open_device
from tracetool.errors import TracetoolError, UnsupportedError
from tracetool.lazy_dataclass import dataclass
from tracetool.trace.model import Trace
from tracetool.verdict.results import Verdict, is_failure, is_pass, worst
from tracetool.workflows.bisect.journal import BisectOptions
from tracetool.workflows.bisect.measurement import Measurement, Request, measure
from tracetool.workflows.selection import select

# The flags in Mesa's documents that change how compute work is compiled or run, by the name that a driver reports.
KNOWN_SWITCHES = {
    "radv": {
        "ACO_DEBUG=noopt": "ACO's optimizer",
        "ACO_DEBUG=novn": "ACO's value numbering",
        "ACO_DEBUG=nosched": "ACO's schedulers",
        "ACO_DEBUG=nosched-ilp": "ACO's ILP scheduler",
        "ACO_DEBUG=nosched-vopd": "ACO's dual issue",
        "ACO_DEBUG=force-waitcnt": "waits for memory",
        "ACO_DEBUG=force-waitdeps": "hazards between instructions",
        "ACO_DEBUG=validateir": "invalid IR",
        "ACO_DEBUG=validatera": "register allocation",
        "RADV_DEBUG=syncshaders": "order between dispatches",
        "RADV_DEBUG=fullsync": "order and caches between dispatches",
        "RADV_DEBUG=zerovram": "uninitialized memory",
        "RADV_DEBUG=nocompute": "the compute queue",
        "RADV_PERFTEST=cswave32": "the wave size",
    },
    "nvk": {
        "NAK_DEBUG=serial": "dependencies between instructions",
        "NAK_DEBUG=spill": "register allocation",
        "NVK_DEBUG=no_cbuf": "uniform buffers as constant buffers",
        "NVK_DEBUG=zero_memory": "uninitialized memory",
        "NVK_DEBUG=push_sync": "order between submits",
    },
    "intel open-source mesa driver": {
        "INTEL_DEBUG=swsb-stall": "dependencies between instructions",
        "INTEL_DEBUG=nocompact": "instruction compaction",
        "INTEL_DEBUG=spill_fs": "register allocation",
        "INTEL_DEBUG=do32": "the SIMD width",
        "INTEL_DEBUG=soft64": "64-bit floats",
        "INTEL_DEBUG=stall": "order between dispatches",
        "INTEL_DEBUG=sync": "order between batches",
        "INTEL_PRECISE_TRIG=1": "sine and cosine",
    },
    "llvmpipe": {
        "GALLIVM_PERF=nopt": "LLVM's optimizer",
        "LP_NUM_THREADS=0": "threads",
        "LP_NATIVE_VECTOR_WIDTH=128": "the vector width, which is the subgroup size",
        "GALLIUM_OVERRIDE_CPU_CAPS=avx": "code for AVX2 and later",
    },
}
_FLAG_LISTS = ("_DEBUG", "_PERF", "_PERFTEST")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=[^\0]*", re.ASCII)
_CONFIRMATIONS = 2


@dataclass(frozen=True)
class SwitchStep:
    switch: str
    verdict: Verdict
    change: Literal["broke", "fixed"] | None = None
    dispatches: tuple[int, ...] = ()
    """Those that changed."""
    subject: str = ""
    """The part of the driver that a known switch bears on."""
    reason: str = ""


@dataclass(frozen=True)
class SwitchSearch:
    """The field names are those of the JSON output."""

    driver: str
    verdict: Verdict
    """Without any switch."""
    switches: tuple[str, ...]
    """Those that change the verdict of a dispatch."""
    steps: tuple[SwitchStep, ...]

    @property
    def exit_code(self) -> int:
        return 0 if self.switches else 125


def try_switches(
    trace: Trace,
    device: str | None = None,
    switches: Sequence[str] = (),
    options: BisectOptions | None = None,
    *,
    known: bool = False,
    progress: Callable[[str], object] | None = None,
) -> SwitchSearch:
    """Each switch is NAME=VALUE. Without any, or with `known`, those known for the device's driver are tried."""
    options = options or BisectOptions()
    for switch in switches:
        if not _ASSIGNMENT.fullmatch(switch):
            raise TracetoolError(f"the switch {switch!r} is not NAME=VALUE, as ACO_DEBUG=noopt is")
    indices = tuple(select(trace, options.dispatches))
    kind: Literal["compile", "verdicts"] = "compile" if options.compile_only else "verdicts"
    whole = Request(kind, indices, options.repeat, options.timeout, options.comparison)

    def run(switch: str | None, request: Request) -> Measurement:
        with open_device(device, shader_cache=False, variables=_variables(switch)) as opened:
            return measure(request, trace, opened)

    with open_device(device, shader_cache=False) as plain:
        if plain.info.kind == "reference":
            raise TracetoolError("the reference has no switches; name a Vulkan driver")
        subjects = KNOWN_SWITCHES.get(plain.info.driver.lower(), {})
        if not (switches or subjects):
            raise TracetoolError(f"no switches of {plain.info.driver} are known; name yours with --switch NAME=VALUE")
        baseline = measure(whole, trace, plain)
    if not any(is_pass(each.verdict) or is_failure(each.verdict) for each in baseline.dispatches.values()):
        reason = next((each.reason for each in baseline.dispatches.values()), "it has none")
        raise UnsupportedError(f"no dispatch can be judged on {baseline.driver}: {reason}")
    failing = tuple(index for index, runs in baseline.dispatches.items() if is_failure(runs.verdict))
    request = replace(whole, indices=failing or indices)

    steps = []
    for switch in dict.fromkeys([*(subjects if known or not switches else ()), *switches]):
        if progress:
            progress(switch)
        try:
            steps.append(replace(_step(switch, baseline, request, run), subject=subjects.get(switch, "")))
        except UnsupportedError as error:
            steps.append(SwitchStep(switch, "unsupported", reason=str(error)))
    changing = tuple(step.switch for step in steps if step.change)
    return SwitchSearch(baseline.driver, _verdict_of(baseline), changing, tuple(steps))


def _step(
    switch: str, baseline: Measurement, request: Request, run: Callable[[str | None, Request], Measurement]
) -> SwitchStep:
    seen = run(switch, request)
    verdict = _verdict_of(seen)
    shown = next(runs for runs in seen.dispatches.values() if runs.verdict == verdict)
    changed = _changed(baseline, seen)
    # A failure that comes and goes would otherwise make every switch look like a cure.
    for _ in range(_CONFIRMATIONS if changed else 0):
        again = replace(request, indices=changed)
        changed = _changed(run(None, again), run(switch, again))
        if not changed:
            return SwitchStep(switch, "inconclusive", reason="the change did not recur; raise --repeat")
    if not changed:
        return SwitchStep(switch, shown.verdict, reason=shown.reason)
    is_broken = is_failure(seen.dispatches[changed[0]].verdict)
    return SwitchStep(switch, shown.verdict, "broke" if is_broken else "fixed", changed, reason=shown.reason)


def _verdict_of(measurement: Measurement) -> Verdict:
    return worst(runs.verdict for runs in measurement.dispatches.values())


def _changed(before: Measurement, after: Measurement) -> tuple[int, ...]:
    pairs = ((index, before.dispatches[index].verdict, runs.verdict) for index, runs in after.dispatches.items())
    return tuple(i for i, old, new in pairs if (is_failure(old) and is_pass(new)) or (is_pass(old) and is_failure(new)))


def _variables(switch: str | None) -> dict[str, str]:
    """A flag joins those that the user has set already."""
    if switch is None:
        return {}
    name, _, value = switch.partition("=")
    others = os.environ.get(name) if name.endswith(_FLAG_LISTS) else None
    return {name: ",".join(filter(None, [others, value]))}
