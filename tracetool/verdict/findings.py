"""Faults of a shader, and the results that carry them. The field names are those of the JSON output."""

from typing import Literal

from tracetool.lazy_dataclass import dataclass
from tracetool.verdict.grid import Grid
from tracetool.verdict.patterns import Pattern
from tracetool.verdict.results import DispatchResult, Result
from tracetool.verdict.sketch import Sketch

Blame = Literal["none", "shader", "application", "driver", "undetermined"]


@dataclass(frozen=True, slots=True)
class Location:
    """An instruction of the shader."""

    text: str
    """Such as `%45 = OpLoad`, with the ids of `spirv-dis --raw-id`."""
    position: int
    """Its index among the module's instructions."""
    file: str | None = None
    """Without its folder."""
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line} ({self.text})" if self.line else f"instruction {self.position} ({self.text})"


@dataclass(frozen=True, slots=True)
class Invocation:
    group: tuple[int, int, int]
    local: tuple[int, int, int]

    def __str__(self) -> str:
        return f"invocation {self.local} of workgroup {self.group}"


@dataclass(frozen=True, slots=True)
class Address:
    object: str
    """Such as `binding 2`, or a variable's name."""
    offset: int
    """In bytes from its start."""

    def __str__(self) -> str:
        return f"byte {self.offset} of {self.object}"


@dataclass(frozen=True, slots=True)
class Finding:
    """The first occurrence of one fault at one instruction."""

    kind: str
    """That of its check."""
    message: str
    instruction: Location | None = None
    invocation: Invocation | None = None
    address: Address | None = None
    confined: bool = False
    """It spoils only the outputs that it flows into. Other faults leave the whole result undefined."""
    fix: str = ""
    """What usually mends it."""


@dataclass(frozen=True, slots=True)
class BufferPattern:
    memory: int
    offset: int
    """With `memory`, this names one of the result's `buffers`."""
    grid: Grid
    pattern: Pattern
    sketch: Sketch


@dataclass(frozen=True, slots=True)
class Checked(DispatchResult):
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[str, ...] = ()
    """What could not be checked, and why."""
    notes: tuple[str, ...] = ()
    """What is worth a look, though it is not certainly a fault."""
    blame: Blame = "undetermined"
    evidence: str = ""
    patterns: tuple[BufferPattern, ...] = ()
    reference_status: Literal["ok", "timeout", "unsupported"] = "ok"
    """Whether the reference ran the shader to its end."""
    withheld: str = ""
    """Why the outputs must be neither shown nor stored."""


@dataclass(frozen=True)
class CheckResult(Result):
    dispatches: tuple[Checked, ...]

    @property
    def exit_code(self) -> int:
        return 1 if any(dispatch.findings for dispatch in self.dispatches) else super().exit_code
