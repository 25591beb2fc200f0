"""What a reproducer accepts as right: replay's bounds, worked out before there is a result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.checks.inspection import Inspection, inspect
from tracetool.errors import UnsupportedError
from tracetool.reference.observers import FAULTS
from tracetool.text import plural, printable
from tracetool.trace.limits import PUSH_CONSTANT_SIZE
from tracetool.trace.model import Dispatch, Kernel, Outputs
from tracetool.verdict.allowed import Allowed, allowed_in
from tracetool.verdict.views import View, as_numbers, views_of
from tracetool.workflows.privacy import public_dispatch

Array = NDArray[Any]

_HALVINGS = 24
# With one of these, a correct device need not stay within the reference's bounds.
_UNBOUNDED = ("layout-dependent", "subgroup-size")


@dataclass(frozen=True)
class Expectation:
    """Arrays with one entry for each element. Values are bits, and the expected ones are right unless `undefined`."""

    view: View
    expected: Array
    has_range: Array
    allowed: tuple[Array, Array]
    close: tuple[Array, Array]
    """The part of `allowed` that passes. The rest is so far off that it would hide a fault, and is inconclusive."""
    may_be_nan: Array
    unknown: Array
    """Bits outside `close` may be right too."""
    undefined: Array

    @property
    def name(self) -> str:
        return str(self.view.buffer or f"memory {self.view.memory} from byte {self.view.offset}")

    @property
    def is_exact(self) -> bool:
        return not (self.has_range | self.may_be_nan | self.unknown | self.undefined).any()


@dataclass(frozen=True)
class Case:
    index: int
    dispatch: Dispatch
    kernel: Kernel
    expectations: tuple[Expectation, ...]
    notes: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"dispatch {self.index}" + f" ({printable(self.dispatch.name)})" * bool(self.dispatch.name)


def case_of(index: int, dispatch: Dispatch, timeout: float) -> Case:
    dispatch = public_dispatch(dispatch)
    if dispatch.unsupported is not None or dispatch.kernel is None:
        raise UnsupportedError(f"dispatch {index} was not captured faithfully: {dispatch.unsupported}")
    if any(memory.optimal for memory in dispatch.memories):
        raise UnsupportedError(
            f"dispatch {index} has a matrix in a device's optimal layout, which only replay converts"
        )
    # A dispatch without workgroups need not give them, so the trace's own limit has not been applied.
    if (size := dispatch.kernel.reflection.push_constant_size) > PUSH_CONSTANT_SIZE:
        raise UnsupportedError(f"dispatch {index} has {size:,} bytes of push constants, which no device can hold")
    inspection = inspect(dispatch, timeout=timeout, follow_loops=False)
    evaluation = inspection.evaluation
    notes = [
        f"the shader has a finding of its own ({kind})" for kind in dict.fromkeys(f.kind for f in inspection.findings)
    ]
    if evaluation.status != "ok":
        notes.append(f"there are no bounds, so only a crash or a hang can fail it: {evaluation.reason}")
        indices = sorted({*dispatch.written, *dispatch.recording})
        expectations = [_unbounded(view, dispatch.recording) for each in indices for view in views_of(dispatch, each)]
        return Case(index, dispatch, dispatch.kernel, tuple(expectations), tuple(notes))

    views = [allowed for memory in evaluation.outputs for allowed in allowed_in(dispatch, evaluation, memory)]
    recording = dispatch.recording
    wrong = 0 if evaluation.tainted_branches else sum(int(_outside(each, recording).sum()) for each in views)
    if wrong and dispatch.recorder and dispatch.recorder.executed != "reference":
        # Otherwise the program would pass on the faulty driver, and fail on the fixed one.
        notes.append(
            f"the recording has {plural(wrong, 'wrong element')}, so the reference's values are expected instead"
        )
        recording = {}
    elif wrong:
        notes.append(f"{plural(wrong, 'expected element')} cannot come from this shader, so a correct device fails too")
    expectations = [_bounded(each, recording, inspection) for each in views]
    return Case(index, dispatch, dispatch.kernel, tuple(expectations), tuple(notes))


def _outside(allowed: Allowed, recording: Outputs) -> Array:
    view = allowed.view
    if view.memory not in recording:
        return np.zeros(view.count, bool)
    return allowed.check_bounds(view.bits(recording[view.memory].read())).outside


def _unbounded(view: View, recording: Outputs) -> Expectation:
    is_recorded = view.memory in recording
    expected = view.bits(recording[view.memory].read()) if is_recorded else np.zeros(view.count, view.type.raw_dtype)
    none, every, ends = np.zeros(view.count, bool), np.ones(view.count, bool), (expected, expected)
    return Expectation(view, expected, none, ends, ends, none, every, none if is_recorded else every)


def _bounded(allowed: Allowed, recording: Outputs, inspection: Inspection) -> Expectation:
    view, is_recorded = allowed.view, allowed.view.memory in recording
    expected = view.bits(recording[view.memory].read()) if is_recorded else allowed.reference
    kinds = {finding.kind for finding in inspection.findings}
    low, high, middle = (as_numbers(bits, view.type) for bits in (allowed.low, allowed.high, allowed.reference))
    is_sound = ~allowed.mixed & ~allowed.undefined & ~_outside(allowed, recording)
    plain, to_zero = allowed.inexact & is_sound, allowed.may_become_zero() & ~allowed.inexact & is_sound
    has_range, may_be_nan = plain & (low <= high), plain & np.isnan(middle)
    unknown = (allowed.origins != 0) | allowed.mixed | (plain & ~has_range)
    doubts, is_unbounded = inspection.evaluation.tainted_branches, bool(kinds.intersection(_UNBOUNDED))
    unknown |= bool(doubts) or is_unbounded
    has_range |= to_zero
    ends = (
        np.where(has_range, np.where(to_zero & (low > 0), 0, allowed.low), expected),
        np.where(has_range, np.where(to_zero & (high < 0), 0, allowed.high), expected),
    )
    # The reference runs a faulty shader one way only, so its bounds clear no other result.
    if "race" in kinds or is_unbounded or any(each.origin.kind in FAULTS for each in doubts):
        close = expected, expected
    else:
        close = _close(allowed, expected, ends[0]), _close(allowed, expected, ends[1])
    return Expectation(
        view, expected, has_range, ends, close, may_be_nan, unknown, allowed.undefined & (not is_recorded)
    )


def _close(allowed: Allowed, expected: Array, end: Array) -> Array:
    """Moves an end of the range halfway to the expected value, until replay would call a result there a match."""
    type, end = allowed.view.type, end.copy()
    for _ in range(_HALVINGS):
        far = allowed.too_wide(expected, end)
        if not far.any():
            return end
        with np.errstate(all="ignore"):
            halfway = as_numbers(expected[far], type) / 2 + as_numbers(end[far], type) / 2
            end[far] = np.where(np.isfinite(halfway), halfway.astype(type.dtype).view(type.raw_dtype), expected[far])
    return np.where(allowed.too_wide(expected, end), expected, end)
