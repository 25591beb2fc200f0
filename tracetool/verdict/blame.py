"""Whose fault a result is. Each answer comes with its evidence, or with what would settle it."""

import re
from dataclasses import dataclass, replace

from tracetool.checks.endless import OpenLoop
from tracetool.trace.model import Recorder
from tracetool.verdict.findings import Blame, Finding
from tracetool.verdict.results import Judgement

_STATIC = ("invalid-spirv", "unsupported-shape")
_CAN_CRASH = ("out-of-bounds", "misaligned", "non-uniform", "invalid-spirv")
# The endings of a captured application that say nothing about its driver.
_STOPPED = re.compile(r"the (application (was stopped|exited|died of SIG(KILL|TERM|INT|HUP|PIPE))|process ended)")


@dataclass(frozen=True)
class Case:
    judged: Judgement
    """The result, against the reference."""
    maker: Recorder | None
    """The device that made the result. None if the trace names none."""
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[str, ...] = ()
    has_result: bool = True
    doubts: tuple[str, ...] = ()
    """What may be a fault of the shader."""
    loop: OpenLoop | None = None
    cause: str = ""
    """A change to the shader that has been shown to give the expected result."""
    overflowed: bool = False
    """Every wrong element is one that the shader makes infinite or NaN."""
    unconfirmed_shapes: tuple[str, ...] = ()
    """Matrix products that the maker is assumed to support, since it cannot be asked."""


def blame(case: Case) -> tuple[Blame, str]:
    verdict = case.judged.verdict
    if verdict in ("crash", "timeout"):
        return _blame_failure(case)
    if verdict == "mismatch":
        return _blame_mismatch(case)
    faults = [each for each in case.findings if each.kind not in _STATIC]
    passed = case.has_result and verdict in ("identical", "match")
    if faults and passed and faults[0].kind != "overflow":
        return "shader", f"The shader has {_name(faults[0])}: the result is as expected here, but need not be."
    if faults:
        return "shader", f"The result depends on {_name(faults[0])} in the shader."
    if any(each.kind == "unsupported-shape" for each in case.findings):
        return "shader", "The device cannot run the shader as it is, for lack of a matrix shape that it uses."
    if case.findings and passed:
        return "none", f"The result is right, in spite of {_name(case.findings[0])}."
    if case.findings and (verdict == "unsupported" or not case.has_result):
        return "shader", f"The shader cannot be relied on to run: it has {_name(case.findings[0])}."
    if passed:
        return "none", "The result is within what a correct device may produce."
    if verdict in ("identical", "match"):
        return "none", "No fault was found in the shader, and there is no result to judge."
    reason = case.judged.reason.rstrip(".")
    if verdict == "unsupported":
        return "undetermined", f"There is no result to judge: {reason}. A device that can run it would give one."
    return "undetermined", (
        f"The result could not be judged: {reason}. `tracetool diff` against the recording of a second driver would "
        "show whether this one stands alone."
    )


def _blame_failure(case: Case) -> tuple[Blame, str]:
    event = "crashed" if case.judged.verdict == "crash" else "did not finish"
    loop = case.loop if case.judged.verdict == "timeout" or _was_lost(case) else None
    unending = f"The shader does not end on the reference executor{' either' * bool(case.maker)}"
    if loop and loop.is_endless:
        return "shader", f"{unending}: {loop.description}."
    for finding in case.findings:
        if finding.kind in _CAN_CRASH:
            return "shader", f"The shader has {_name(finding)}, after which a driver may crash or hang."
    if loop:
        return "undetermined", f"{unending}, but may only be slow: {loop.description}. --timeout gives it longer."
    return _blame_maker(case, event)


def _blame_mismatch(case: Case) -> tuple[Blame, str]:
    for finding in case.findings:
        # Against values that a person wrote down, any fault is a reason why the shader does not give them.
        explains = case.overflowed if finding.kind == "overflow" else not (finding.confined and case.maker)
        if explains and finding.kind not in _STATIC:
            return "shader", f"The wrong result is explained by {_name(finding)} in the shader."
    if case.cause:
        return "shader", f"{case.cause}."
    count = sum(buffer.mismatched for buffer in case.judged.buffers)
    wrong = f"{count:,} element{'s' * (count != 1)} outside what a correct device may produce"
    if case.maker is None:
        # `expected` is the recorded output, whether or not the trace names the device that recorded it.
        who, evidence = _blame_maker(replace(case, maker=Recorder("the recording device")), f"wrote {wrong}")
        unnamed = "The trace names no device: if `expected` came from none, it or the shader is not what was meant."
        return who, f"{evidence[0].upper()}{evidence[1:]} {unnamed}"
    return _blame_maker(case, f"wrote {wrong}")


def _blame_maker(case: Case, event: str) -> tuple[Blame, str]:
    maker = case.maker
    if maker is None or maker.executed == "reference":
        return "undetermined", f"No driver made this result, which {event}. `tracetool check --device` judges one."
    what = maker.device + f" with driver {maker.driver_version}" * bool(maker.driver_version) + f" {event}"
    if case.findings:
        return "undetermined", (
            f"{what}. The shader has {_name(case.findings[0])}, which does not explain that. If it stays once the "
            "shader is fixed, it is the driver's."
        )
    if case.unchecked:
        return "undetermined", f"{what}, but the shader is not known to be clean. Not checked: {case.unchecked[0]}."
    if case.doubts:
        return "undetermined", f"{what}, but the shader may be at fault: {case.doubts[0]}. Rule that out first."
    if _STOPPED.search(case.judged.reason):
        return "undetermined", (
            f"The capture ended here, perhaps through no fault of the driver: {case.judged.reason}. "
            "`tracetool check --device` on that machine would settle it."
        )
    if maker.executed == "lowered":
        return "undetermined", (
            f"{what}, but it ran tracetool's lowering of the shader, so the fault may be in either. A device that "
            "runs it natively would settle it."
        )
    shapes = " and ".join(case.unconfirmed_shapes)
    condition = f" This assumes that the device lists {shapes}, as `tracetool devices` shows there." * bool(shapes)
    return "driver", f"The shader is valid and passes every check, and {what}.{condition}"


def _was_lost(case: Case) -> bool:
    """A GPU's watchdog turns a hang into a lost device."""
    return "DEVICE_LOST" in case.judged.reason


def _name(finding: Finding) -> str:
    name = {
        "out-of-bounds": "an access out of bounds",
        "misaligned": "a misaligned access",
        "race": "a data race",
        "uninitialized": "an undefined value",
        "overflow": "an overflow",
        "layout-dependent": "an assumption about the layout of a matrix's elements",
        "subgroup-size": "an assumption about the subgroup size",
        "non-uniform": "an instruction that its invocations do not execute alike",
        "unsupported-shape": "a matrix shape that the device lacks",
        "invalid-spirv": "invalid SPIR-V",
    }[finding.kind]
    return name + (f" at {finding.instruction}" if finding.instruction else "")
