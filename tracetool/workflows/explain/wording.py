"""An explanation in sentences, for the terminal and for reports."""

from collections.abc import Iterator

from tracetool.text import plural
from tracetool.verdict.findings import Invocation
from tracetool.verdict.results import Number
from tracetool.workflows.explain.results import Departure, Operand, Range, Step, Subject, ValueOrigin

_MOST_SUSPECTS = 12


def spelled(value: Number | None) -> str:
    return "?" if value is None else f"{value:.9g}" if isinstance(value, float) else str(value)


def subject_sentence(subject: Subject) -> str:
    buffer = "addressed memory" if subject.binding is None else f"binding {subject.binding}"
    place = f"Element {subject.index} of {f'set {subject.set} ' if subject.set else ''}{buffer} ({subject.type})"
    value = "" if subject.value is None else f" is {spelled(subject.value)}"
    reference = "" if subject.expected is None else f"; the reference gives {spelled(subject.expected)}"
    return f"{place} after dispatch {subject.dispatch}{value}{reference}."


def turn_text(turns: tuple[int, ...]) -> str:
    return f"turn {'.'.join(map(str, turns))}" if turns else ""


def _where(invocation: Invocation | None, turns: tuple[int, ...]) -> str:
    return ", ".join(filter(None, [str(invocation or ""), turn_text(turns)]))


def step_cells(step: Step) -> tuple[str, ...]:
    """Dispatch, instruction, invocation, value and remark."""
    coordinates = (step.invocation.local, step.invocation.group) if step.invocation else ()
    who = " of ".join(",".join(map(str, each)) for each in coordinates)
    return (
        "" if step.dispatch is None else str(step.dispatch),
        str(step.instruction or ""),
        ", ".join(filter(None, [who, turn_text(step.turns)])),
        "" if step.value is None else spelled(step.value),
        step.text,
    )


def _operand_lines(operands: tuple[Operand, ...]) -> Iterator[str]:
    for each in operands:
        if each.value is not None or each.made_by:
            value = "" if each.value is None else f" = {spelled(each.value)}"
            yield f"Operand %{each.id}{value}" + (f", from {each.made_by}" if each.made_by else "")


def origin_lines(origin: ValueOrigin) -> Iterator[str]:
    if origin.kind == "instruction":
        yield f"Origin: {origin.instruction} in dispatch {origin.dispatch}: {origin.text}."
    else:
        reader = f" at {origin.instruction}" if origin.instruction else ""
        yield f"Origin: {origin.text}. Dispatch {origin.dispatch} is the first to have it{reader}."
    if where := _where(origin.invocation, origin.turns):
        yield f"In {where}"
    yield from _operand_lines(origin.operands)


def departure_lines(departure: Departure) -> Iterator[str]:
    is_value = departure.kind == "value"
    yield f"The device first departs {'at' if is_value else 'in control flow, after'} {departure.instruction}."
    others = f", and in {plural(departure.invocations - 1, 'other invocation')}" if departure.invocations > 1 else ""
    yield f"In {_where(departure.invocation, departure.turns)}{others}"
    yield from _operand_lines(departure.operands)
    allowed = f" ({' to '.join(map(spelled, departure.allowed))})" if departure.allowed else ""
    part = f" in {departure.part}" if departure.part else ""
    yield f"Expected{part}: {spelled(departure.expected)}{allowed}"
    yield f"Actual: {spelled(departure.actual)}"
    yield from departure.remarks


def range_lines(found: Range) -> Iterator[str]:
    yield f"No single instruction can be named: {found.reason}."
    if found.first_wrong:
        yield f"The earliest wrong value is that of {found.first_wrong}"
    if found.suspects:
        yield f"The departure is among {plural(len(found.suspects), 'instruction')}, or in the branches between them:"
    if len(found.suspects) > _MOST_SUSPECTS:
        yield f"From {found.suspects[0]} to {found.suspects[-1]}"
    else:
        yield from map(str, found.suspects)
