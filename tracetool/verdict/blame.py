"""Assigns the blame for a result. Each answer comes with its evidence, or with what would settle it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from tracetool.lazy_dataclass import dataclass
from tracetool.text import plural
from tracetool.trace.model import FailureKind, Recorder
from tracetool.verdict.comparison import Examination, ViewComparison
from tracetool.verdict.findings import Blame, Finding
from tracetool.verdict.results import is_pass

Symptom = Literal["wrong", "undecided", "unintended"]
"""A device's elements are outside the bounds, or cannot be judged, or the shader misses values that name no device."""

NOT_AS_MEANT = (
    "The device agrees with the reference executor, so the shader, with these inputs, does not compute the expected "
    "values"
)


def _unless_confined(finding: Finding, _: Sequence[ViewComparison]) -> bool:
    """What a confined fault flows into is unpredictable, so it is never among the elements that are wrong."""
    return not finding.confined


@dataclass(frozen=True)
class BlameRule:
    """How the findings of one check bear on a result."""

    name: str
    """Follows "has" in a sentence: "a data race"."""
    party: Blame = "shader"
    can_crash: bool = False
    reaches: Callable[[Finding, Sequence[ViewComparison]], bool] = _unless_confined
    """Whether the finding can be the cause of the wrong elements in these views."""
    explains: tuple[Symptom, ...] | None = None
    """For what is legal and only a note: the results that it takes the blame for, if it reaches them."""
    is_quiet: bool = False
    """For a note on what correct shaders do all the time: it is shown only where it takes the blame."""
    fix: str = ""
    """The usual one, for findings that name none of their own."""

    @property
    def is_legal(self) -> bool:
        return self.explains is not None


@dataclass(frozen=True)
class Charge:
    finding: Finding
    rule: BlameRule

    def __str__(self) -> str:
        place = self.finding.instruction
        return f"{self.rule.name} at {place}" if place else self.rule.name

    @property
    def with_fix(self) -> Finding:
        return replace(self.finding, fix=self.finding.fix or self.rule.fix)

    @property
    def sentence(self) -> str:
        return f"The {self.rule.party} has {self}"

    @property
    def description(self) -> str:
        place = self.finding.instruction
        return f"{place} {self.finding.message}" if place else self.finding.message


@dataclass(frozen=True)
class OpenLoop:
    """A loop that its workgroup did not leave, even with the reference to itself."""

    description: str
    is_endless: bool
    """Whether it outlasts any device's patience."""
    sentence: str = ""
    """In place of the description, where it is known why the loop goes on."""


@dataclass(frozen=True)
class Evidence:
    examined: Examination
    """The result, against the reference."""
    recorder: Recorder | None
    """The device that made the result. None if the trace names none."""
    charges: tuple[Charge, ...] = ()
    has_result: bool = True
    failure_kind: FailureKind = "crash"
    unchecked: tuple[str, ...] = ()
    suspicions: tuple[str, ...] = ()
    """What may be a fault of the shader or the application."""
    assumptions: tuple[str, ...] = ()
    """What is taken to be true of that device, since the trace does not say."""
    loop: OpenLoop | None = None
    cause: str = ""
    """Why the shader does not give the expected values, where that has been shown."""

    @property
    def faults(self) -> list[Charge]:
        return [charge for charge in self.charges if not charge.rule.is_legal]

    def note_behind(self, symptom: Symptom) -> Charge | None:
        if symptom == "undecided" and not any(view.undecided.any() for view in self.examined.views):
            return None
        notes = (charge for charge in self.charges if symptom in (charge.rule.explains or ()))
        return next((each for each in notes if each.rule.reaches(each.finding, self.examined.views)), None)


def blame(evidence: Evidence) -> tuple[Blame, str]:
    judgement = evidence.examined.judgement
    if judgement.verdict in ("crash", "timeout"):
        return _blame_failure(evidence)
    if judgement.verdict == "mismatch":
        return _blame_mismatch(evidence)
    passed = evidence.has_result and is_pass(judgement.verdict)
    if faults := evidence.faults:
        first = faults[0]
        if passed:
            return first.rule.party, f"{first.sentence}. The device's result agrees with the reference all the same."
        return first.rule.party, f"{first.sentence}, so its result cannot be relied on."
    if passed:
        return "none", "The result is within what a correct device may produce."
    if is_pass(judgement.verdict):
        return "none", "No fault was found in the shader, and there is no result to judge."
    if note := evidence.note_behind("undecided"):
        return _blame_note(note)
    reason = judgement.reason.partition("\n")[0].rstrip(".")
    if judgement.verdict == "unsupported":
        return "undetermined", f"It could not be checked: {reason}."
    return "undetermined", (
        f"The result could not be judged: {reason}. `tracetool diff` against the recording of a second driver would "
        "show whether this one stands alone."
    )


def _blame_failure(evidence: Evidence) -> tuple[Blame, str]:
    timed_out = evidence.examined.judgement.verdict == "timeout"
    # A GPU's watchdog turns a hang into a lost device.
    loop = evidence.loop if timed_out or evidence.failure_kind == "device-lost" else None
    unending = "The shader does not end on the reference executor" + (" either" if evidence.recorder else "")
    if loop and loop.is_endless:
        return "shader", loop.sentence or f"{unending}: {loop.description}."
    for charge in evidence.faults:
        if charge.rule.can_crash:
            return charge.rule.party, f"{charge.sentence}, after which a driver may crash or hang."
    if loop:
        slow = f"{unending}, but may only be slow: {loop.description}. --timeout gives it longer."
        return "undetermined", loop.sentence or slow
    if evidence.failure_kind == "stopped":
        return "undetermined", (
            f"The capture ended here, perhaps through no fault of the driver: {evidence.examined.judgement.reason}. "
            "`tracetool check --device` on that machine would settle it."
        )
    return _blame_device(evidence, "did not finish" if timed_out else "crashed")


def _blame_mismatch(evidence: Evidence) -> tuple[Blame, str]:
    for charge in evidence.faults:
        if charge.rule.reaches(charge.finding, evidence.examined.views):
            return charge.rule.party, f"{charge.sentence}, which explains the wrong result."
    # A change that makes the shader give the expected values is better evidence than a note's reach.
    symptom: Symptom = "unintended" if evidence.cause or evidence.recorder is None else "wrong"
    if evidence.cause in ("", NOT_AS_MEANT) and (note := evidence.note_behind(symptom)):
        return _blame_note(note)
    if evidence.cause:
        return "shader", f"{evidence.cause}."
    count = sum(buffer.mismatched for buffer in evidence.examined.judgement.buffers)
    wrong = f"{plural(count, 'element')} outside what a correct device may produce"
    if evidence.recorder is None:
        return "undetermined", (
            f"The expected values have {wrong} from this shader, and the trace names no device that made them. If "
            "they are what the shader should compute, `tracetool check --device` shows whether it does. If a device "
            "wrote them, name it under `recorded_on`."
        )
    return _blame_device(evidence, f"wrote {wrong}")


def _blame_note(note: Charge) -> tuple[Blame, str]:
    if note.rule.party == "undetermined":
        return "undetermined", (
            f"The elements that differ depend on {note}. If they still differ without that, it is the driver's fault."
        )
    detail = f": it {note.finding.message}" if note.rule.is_quiet else ""
    return note.rule.party, f"{note.sentence}, which reaches every element that differs{detail}."


def _blame_device(evidence: Evidence, event: str) -> tuple[Blame, str]:
    recorder = evidence.recorder
    if recorder is None or recorder.executed == "reference":
        return "undetermined", f"No driver made this result, which {event}. `tracetool check --device` judges one."
    who = f"{recorder.device} with driver {recorder.driver_version}" if recorder.driver_version else recorder.device
    if evidence.faults:
        obstacle = (
            f". {evidence.faults[0].sentence}, which does not explain that. If it stays once that is fixed, it is "
            "the driver's."
        )
    elif evidence.unchecked:
        obstacle = f", but the shader is not known to be clean. Not checked: {evidence.unchecked[0]}."
    elif evidence.suspicions:
        obstacle = f", but the driver may not be at fault: {evidence.suspicions[0]}. Rule that out first."
    elif recorder.executed == "lowered":
        obstacle = (
            ", but it ran tracetool's lowering of the shader, so the fault may be in either. A device that runs it "
            "natively would settle it."
        )
    else:
        assumed = "".join(f" This assumes that {each}." for each in evidence.assumptions)
        return "driver", f"The shader is valid and passes every check, and {who} {event}.{assumed}"
    return "undetermined", f"{who} {event}{obstacle}"
