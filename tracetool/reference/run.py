"""What lasts for a whole dispatch: its memories, and the record of unpredictable values."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tracetool.reference.lanes import Invocation, Triple
from tracetool.reference.layouts import Layout
from tracetool.reference.observers import Observer, Origin, OriginKind, Site, TaintedBranch
from tracetool.reference.pointers import Window
from tracetool.reference.program import Program
from tracetool.reference.spaces import Space
from tracetool.reference.values import UNWRITTEN
from tracetool.trace.data import InMemory
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.trace.model import Dispatch

_CODES: dict[OriginKind, range] = {
    "order": range(1, 12),
    "feature": range(12, 16),
    "rounding": range(16, 48),
    "robust": range(48, 64),
    "undefined": range(64, 96),
    "uninitialized": range(96, 192),
    "out-of-bounds": range(192, UNWRITTEN),
}
"""Where origins meet, the greatest code survives, so a fault is never hidden by what is none."""
MAX_TAINTED_BRANCHES = 64


@dataclass(frozen=True)
class Settings:
    subgroup_size: int | None = None
    """None: the kernel's, or else a default."""
    layout: Layout = "rows"
    groups: Sequence[Triple] | None = None
    """The WorkgroupIds to run. None: all."""
    timeout: float = DEFAULT_TIMEOUT
    bounds: bool = True
    observers: Sequence[Observer] = ()
    saturate: bool = False
    """Finite operands give a finite result, which shows what an overflow is the cause of."""


class OutOfTimeError(Exception):
    pass


class Run:
    def __init__(self, dispatch: Dispatch, program: Program, settings: Settings) -> None:
        self.dispatch = dispatch
        self.program = program
        self.settings = settings
        self.deadline = time.monotonic() + settings.timeout
        self.spaces = [Space(memory.before) for memory in dispatch.memories]
        self.push_constants = Space(InMemory(dispatch.push_constants))
        self.lent: dict[int, Window] = {}
        """Buffers that decode functions reach through pointers, by the addresses that they were given for that."""
        self.constants: dict[int, Any] = {}
        self.origins: dict[int, Origin] = {}
        self.tainted_branches: dict[tuple[int, Site], TaintedBranch] = {}
        self.uses_layout = False
        self.uses_subgroups = False
        self.contended = False
        """Whether two invocations met at one location with atomic operations, so that their order matters."""
        self.least_compared = math.inf
        """The least magnitude but zero among the floats that were compared, where denormals may be flushed."""
        self.lanes_done = 0
        self.looping: tuple[Site, Invocation, int] | None = None
        self._codes: dict[tuple[OriginKind, Site], int] = {}

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTimeError

    def known_code(self, kind: OriginKind, site: Site) -> int | None:
        return self._codes.get((kind, site))

    def new_code(self, origin: Origin) -> int:
        """Once the codes of a kind are used up, its last origin stands for the later ones."""
        codes = _CODES[origin.kind]
        code = next((each for each in codes if each not in self.origins), codes[-1])
        self.origins.setdefault(code, origin)
        self._codes[origin.kind, origin.site] = code
        return code
