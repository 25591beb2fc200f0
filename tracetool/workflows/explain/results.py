"""What `explain` finds. The field names are those of the JSON output."""

from typing import Literal

from tracetool.lazy_dataclass import dataclass
from tracetool.verdict.findings import Invocation, Location
from tracetool.verdict.results import EXIT_CODES, Number, Verdict


@dataclass(frozen=True)
class Subject:
    """The element that is explained."""

    dispatch: int
    set: int | None
    binding: int | None
    """None for memory that is reached through an address."""
    index: int
    type: str
    value: Number | None
    """The device's or the recorded one, else the reference's. None if it must not be shown."""
    why: Literal["chosen", "wrong", "nan"]
    expected: Number | None = None
    """The reference's, if the element is wrong."""


@dataclass(frozen=True)
class Step:
    """One link of the chain from an element back to its origin."""

    text: str
    dispatch: int | None = None
    instruction: Location | None = None
    invocation: Invocation | None = None
    turns: tuple[int, ...] = ()
    value: Number | None = None
    folded: int = 0
    """If not 0, it stands for that many steps, through instructions that the chain has already shown."""


@dataclass(frozen=True)
class Operand:
    id: int
    value: Number | None
    """None for a matrix of which many elements count, and for what has no number, such as a pointer."""
    made_by: Location | None = None
    """The instruction that computed it, past any copies."""


@dataclass(frozen=True)
class ValueOrigin:
    kind: Literal["instruction", "host", "unwritten"]
    dispatch: int
    """The earliest that made the value, or read it from the host or from unwritten memory."""
    instruction: Location | None
    """The one that made it, or read it."""
    text: str
    invocation: Invocation | None = None
    turns: tuple[int, ...] = ()
    operands: tuple[Operand, ...] = ()


@dataclass(frozen=True)
class Departure:
    kind: Literal["value", "control"]
    instruction: Location
    """In control flow, the last one that the invocation rightly reached."""
    expected: Number
    actual: Number
    """In control flow, both say in words where the invocation goes."""
    dispatch: int
    invocation: Invocation
    turns: tuple[int, ...] = ()
    """For each loop around the instruction, outermost first: which turn it is in, from 0."""
    part: str = ""
    """Of the result, such as `row 8, column 0`."""
    allowed: tuple[Number, Number] | None = None
    operands: tuple[Operand, ...] = ()
    """As the device had them, where they were read from it."""
    invocations: int = 1
    """How many of the workgroup depart at that moment."""
    remarks: tuple[str, ...] = ()
    following: Location | None = None
    """In control flow, the instruction that should have come next."""


@dataclass(frozen=True)
class Range:
    """What is proven where no single instruction is: the departure is among `suspects`."""

    reason: str
    first_wrong: Location | None
    """The earliest instruction that was seen to be wrong while the fault showed."""
    suspects: tuple[Location, ...]
    """All that it depends on, as far back as values that were seen to be right."""


@dataclass(frozen=True)
class Sample:
    """One execution of an instruction."""

    instruction: Location
    turns: tuple[int, ...]
    expected: tuple[Number, ...]
    """The reference's scalars, a matrix's row by row."""
    actual: tuple[Number, ...] | None = None
    """The device's. None without a device, and where they could not be read."""
    wrong: bool = False


@dataclass(frozen=True)
class Values:
    dispatch: int
    invocation: Invocation
    samples: tuple[Sample, ...]
    executions: int
    """Only the first ones are among the `samples`."""


@dataclass(frozen=True)
class Explanation:
    verdict: Verdict | None = None
    """On what was judged. None if nothing was."""
    element: Subject | None = None
    origin: ValueOrigin | None = None
    chain: tuple[Step, ...] = ()
    departure: Departure | None = None
    range: Range | None = None
    values: Values | None = None
    device: str | None = None
    runs: int = 0
    """Instrumented shaders that the device ran."""
    notes: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict] if self.verdict else 0
