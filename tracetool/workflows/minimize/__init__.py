"""The smallest trace that still fails in the same way."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from tracetool import toolchain
from tracetool.devices.base import Device, RunOptions
from tracetool.errors import TracetoolError, UnsupportedError
from tracetool.reference.evaluation import Settings
from tracetool.reference.lanes import Triple
from tracetool.text import plural
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.trace.model import Dispatch, Outputs, Trace
from tracetool.verdict.compare import Examination
from tracetool.verdict.results import EXIT_CODES
from tracetool.workflows.minimize.footprint import first_wrong_writer
from tracetool.workflows.minimize.groups import cut_groups
from tracetool.workflows.minimize.leftovers import Leftovers, leftovers_of
from tracetool.workflows.minimize.memories import cut_bytes, drop_unused, without_empty_memories
from tracetool.workflows.minimize.search import OutOfTimeError, Search
from tracetool.workflows.minimize.shader import reduce_shader, sweep_shader
from tracetool.workflows.minimize.status import Status, quiet
from tracetool.workflows.minimize.survey import Failure, Survey, survey
from tracetool.workflows.minimize.trial import SHORT_TIMEOUT, Trials
from tracetool.workflows.minimize.values import replace_values, simplify_state, zero_pieces
from tracetool.workflows.selection import Selection, select

DEFAULT_BUDGET = 80.0


@dataclass(frozen=True)
class MinimizeOptions:
    budget: float | None = None
    """Seconds for all of it. None: as long as it takes to find a failure, and then DEFAULT_BUDGET."""
    keep_shader: bool = False
    run: RunOptions = field(default_factory=RunOptions)


@dataclass(frozen=True)
class Minimized:
    dispatch: Dispatch
    failure: Failure
    leftovers: Leftovers
    steps: int
    notes: tuple[str, ...] = ()
    """What was not cut, and why."""
    interrupted: bool = False
    examination: Examination | None = None
    """Of the original's wrong outputs."""
    actual: Outputs = field(default_factory=dict)
    """The wrong outputs of `dispatch`."""
    settings: Settings | None = None
    """With which the reference runs `dispatch`, if it can."""
    is_whole: bool = False
    """No step was kept."""
    timeout: float = DEFAULT_TIMEOUT

    @property
    def trace(self) -> Trace:
        return Trace((self.dispatch,))


def minimize(
    trace: Trace,
    device: Device | None = None,
    *,
    dispatches: Selection | None = None,
    options: MinimizeOptions | None = None,
    status: Status = quiet,
) -> Minimized:
    """Without a device, or with the reference, only the recording can fail. KeyboardInterrupt ends the search."""
    found, minimized = find_and_minimize(trace, device, dispatches, options or MinimizeOptions(), status)
    if minimized:
        return minimized
    undecided = [each for each in found.results.values() if not each or EXIT_CODES[each.verdict]]
    if undecided or found.unconfirmed:
        reason = next((each.reason for each in undecided if each), "the time budget ran out")
        count = plural(len(undecided) or len(found.unconfirmed), "dispatch")
        raise UnsupportedError(f"no failure was found, but {count} could not be judged: {reason}")
    where = f" on {device.info.name}" if device else ""
    raise TracetoolError(f"nothing in {trace.name or 'the trace'} fails{where}, so there is nothing to minimize")


def find_and_minimize(
    trace: Trace,
    device: Device | None,
    dispatches: Selection | None,
    options: MinimizeOptions,
    status: Status,
    survey_share: float = 0,
) -> tuple[Survey, Minimized | None]:
    """`survey_share` of the budget may go to the verdicts of the dispatches after the first failure."""
    device = device if device and device.info.kind != "reference" else None
    budget = options.budget or DEFAULT_BUDGET
    deadline = time.monotonic() + (options.budget or math.inf)
    indices = select(trace, dispatches)
    found = survey(trace, indices, device, options.run, status, deadline=deadline, grace=survey_share * budget)
    if not found.failure:
        return found, None
    deadline = min(deadline, found.failure.found_at + budget)
    return found, _cut(Trials(found.failure, device, options.run), options, deadline, status, found.interrupted)


def _cut(trials: Trials, options: MinimizeOptions, deadline: float, status: Status, interrupted: bool) -> Minimized:
    failure, first = trials.failure, trials.first_case()
    used = drop_unused(first.dispatch)
    # A write that strayed may have hit a buffer that the shader does not use.
    if all(used.memories[buffer.memory].size for buffer in failure.checked.buffers if buffer.mismatched):
        first = replace(first, dispatch=used)
    search = Search(trials, first, deadline, status)
    notes: list[str] = []
    try:
        if not interrupted:
            _run_stages(search, options, notes)
    except OutOfTimeError:
        notes.append("The time budget ran out; with a larger --budget it may get smaller.")
    except KeyboardInterrupt:
        interrupted = True
    notes += ["It was interrupted, so this is the best result so far."] * interrupted

    if trials.device and failure.checked.verdict == "timeout" and search.kept and trials.run.timeout > SHORT_TIMEOUT:
        status("Confirming the hang", f"up to {trials.run.timeout:g} s")
        try:
            if interrupted:
                raise KeyboardInterrupt
            if not trials.on_device(search.best, trials.run.timeout):
                search.best = first
                notes.append("The dispatch is slow rather than endless: cut down, it ends in time. It is kept whole.")
        except KeyboardInterrupt:
            interrupted = True
            notes.append(f"It is only known to run for more than {SHORT_TIMEOUT:g} s.")
    best = search.best
    return Minimized(
        without_empty_memories(best.dispatch),
        failure,
        leftovers_of(best, failure.dispatch),
        search.tried,
        tuple(notes),
        interrupted,
        trials.examination,
        actual=without_empty_memories(best.dispatch.with_recording(best.actual, None)).recording,
        settings=best.settings,
        is_whole=best is first,
        timeout=trials.run.timeout,
    )


def _run_stages(search: Search, options: MinimizeOptions, notes: list[str]) -> None:
    trials, failure = search.trials, search.trials.failure
    if failure.source == "difference":
        notes.append("The reference cannot tell whether device or recording is wrong, so the dispatch is kept whole.")
        return
    if failure.is_the_references:
        notes.append("Only the reference has run the dispatch, and did not finish, so it is kept whole.")
        return
    if failure.source == "recording" and failure.checked.verdict != "mismatch":
        notes.append(f"The recorded {failure.checked.verdict} was not seen again here, so the dispatch is kept whole.")
        return
    if not failure.dispatch.reflection:
        return
    search.begin("Cutting workgroups")
    cut_groups(search, lambda: _suspect(trials))
    search.begin("Cutting bytes")
    cut_bytes(search)
    if not trials.can_rerun:
        notes.append("The values and the shader can only be simplified on the device that fails.")
        return

    search.begin("Replacing values")
    replace_values(search)
    simplify_state(search)
    with _share_of_time(search, 0.5):
        zero_pieces(search)
    if trials.fault or failure.checked.blame == "shader":
        notes.append("The shader is at fault, so it is kept as it is.")
    elif any(finding.kind == "invalid-spirv" for finding in failure.checked.findings):
        notes.append("The shader is not valid SPIR-V, so no step on it could be checked, and it is kept as it is.")
    elif not search.best.settings:
        notes.append("The reference cannot run the shader, so no step on it could be checked, and it is kept as it is.")
    elif not options.keep_shader:
        _reduce(search, notes)


def _reduce(search: Search, notes: list[str]) -> None:
    search.begin("Reducing the shader")
    is_finished = False
    try:
        toolchain.program("spirv-reduce")
    except TracetoolError as error:
        notes.append(f"The shader is kept as it is: {error}")
        return
    with _share_of_time(search, 0.9):
        reduce_shader(search)
        is_finished = True
    search.begin("Cutting what the shader no longer needs")
    sweep_shader(search)
    cut_bytes(search)
    if leftovers_of(search.best, search.trials.failure.dispatch).original_data:
        replace_values(search)
    simplify_state(search)
    if not is_finished:
        raise OutOfTimeError


@contextmanager
def _share_of_time(search: Search, share: float) -> Iterator[None]:
    """Ends the block early, so that time is left for the stages after it."""
    deadline = search.deadline
    search.deadline -= (1 - share) * max(search.remaining, 0)
    try:
        with suppress(OutOfTimeError):
            yield
    finally:
        search.deadline = deadline


def _suspect(trials: Trials) -> Triple | None:
    """The workgroup that writes the first wrong element, or that has the first finding."""
    checked = trials.failure.checked
    if writer := first_wrong_writer(trials.failure.dispatch, checked.buffers, trials.settings):
        return writer.group
    return next((finding.invocation.group for finding in checked.findings if finding.invocation), None)
