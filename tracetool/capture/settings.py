"""The options of a capture, and its result."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tracetool.lazy_dataclass import dataclass

if TYPE_CHECKING:
    from tracetool.trace.model import FailureKind

DEFAULT_MAX_SIZE = 16 << 30


@dataclass(frozen=True)
class CaptureOptions:
    """The filters apply to the candidates: the cooperative dispatches, or all. A dispatch must pass each filter."""

    all: bool = False
    numbers: Sequence[slice] | None = None
    """Candidates count from 0, so these are the indexes that a capture without filters gives them."""
    names: Sequence[str] = ()
    """Parts of names, with shell wildcards."""
    shaders: Sequence[str] = ()
    """Starts of shaders' hashes."""
    first: int | None = None
    """How many to keep for each pipeline: a shader with its specialization."""
    max_size: int = DEFAULT_MAX_SIZE
    """In bytes. A run that needs more keeps the dispatches that matter most."""
    careful: bool | None = None
    """True saves each dispatch's inputs before it runs, and copies each range anew every time. None does the first of
    these if the driver runs on the CPU, where waiting for it costs next to nothing."""


class Interruption(NamedTuple):
    """What cut the driver's work short."""

    description: str
    kind: "FailureKind"


@dataclass(frozen=True)
class Failure:
    index: int
    name: str
    reason: str


@dataclass(frozen=True)
class Capture:
    output: str | None
    """Where the trace is. None if nothing was recorded."""
    application_status: int
    """As a shell gives it: 128 and the signal's number, if one ended the application. Signed, on Windows."""
    seen: int
    """Dispatches of any kind that were submitted until the recording ended."""
    recorded: int
    unsupported: int
    """Those of the recorded dispatches that are only listed, with a reason."""
    size: int
    failures: tuple[Failure, ...]
    notes: tuple[str, ...]
    why_empty: str | None
    retry_with: tuple[str, ...]
    """Options that may catch the dispatch at fault, if the application ended badly and this capture did not."""
    write_error: str | None = None
    """Why the trace could not be put where it was asked for. `output` is then the folder NAME.partial-…."""

    @property
    def exit_code(self) -> int:
        return self.application_status or (0 if self.recorded and not self.write_error else 2)
