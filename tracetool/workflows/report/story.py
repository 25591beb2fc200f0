"""What a report says, as plain text that both of its pages lay out. All of it is fit for the public."""

from dataclasses import dataclass

from tracetool.workflows.report.heatmaps import HeatMap


@dataclass(frozen=True)
class Sample:
    place: str
    expected: str
    actual: str
    allowed: str


@dataclass(frozen=True)
class WrongOutput:
    name: str
    type: str
    summary: str
    samples: tuple[Sample, ...]
    maps: tuple[HeatMap, ...]


@dataclass(frozen=True)
class Fault:
    kind: str
    text: str


@dataclass(frozen=True, slots=True)
class Line:
    text: str
    remark: str = ""
    """Why this instruction is marked."""


@dataclass(frozen=True, slots=True)
class Row:
    index: int
    name: str
    groups: str
    verdict: str
    standing: str
    """`passed`, `failed`, `undecided` or `skipped`."""
    detail: str

    @property
    def is_notable(self) -> bool:
        return self.standing in ("failed", "undecided")


@dataclass(frozen=True)
class Story:
    title: str
    verdict: str
    standing: str
    blame: str
    evidence: str
    facts: tuple[tuple[str, str], ...]
    tally: str
    rows: tuple[Row, ...]
    attachment: str
    data: tuple[str, ...]
    reason: str = ""
    command: str = ""
    wrong: tuple[WrongOutput, ...] = ()
    wrong_in_cut: tuple[WrongOutput, ...] = ()
    findings: tuple[Fault, ...] = ()
    unchecked: tuple[str, ...] = ()
    listing: tuple[Line, ...] = ()
