"""The parts of a report. Every text that comes from a trace, a shader or a driver passes through `shown`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import ElementType
from tracetool.errors import TracetoolError
from tracetool.spirv.disassembly import instruction_texts
from tracetool.text import byte_size, plural, printable
from tracetool.trace.model import Dispatch, Recorder, Shader, Trace
from tracetool.verdict.compare import ViewComparison
from tracetool.verdict.findings import BufferPattern, Checked, Finding
from tracetool.verdict.grid import Grid
from tracetool.verdict.results import EXIT_CODES, DispatchResult
from tracetool.verdict.views import as_numbers
from tracetool.workflows.minimize.survey import Survey
from tracetool.workflows.privacy import public_text
from tracetool.workflows.report.heatmaps import heat_maps
from tracetool.workflows.report.story import Fault, Line, Row, Sample, WrongOutput

STANDINGS = {0: "passed", 1: "failed", 125: "undecided"}

_LONGEST_TEXT = 2000
_LONGEST_CELL = 200
_MOST_OUTPUTS = 4
_MOST_BUFFERS = 12
_MOST_LINES = 20_000
_SAMPLES = 5


def shown(text: str, most: int = _LONGEST_TEXT) -> str:
    text = public_text(text)
    return printable(text[:most]) + "…" * (len(text) > most)


def by(numbers: Iterable[int]) -> str:
    return "×".join(map(str, numbers))


def device_text(recorder: Recorder) -> str:
    driver = " ".join(filter(None, [recorder.driver, recorder.driver_version]))
    parts = [recorder.device, driver and f"driver {driver}", recorder.api_version and f"Vulkan {recorder.api_version}"]
    return shown("; ".join(filter(None, parts))) + "; lowered" * (recorder.executed == "lowered")


def groups_text(dispatch: Dispatch) -> str:
    return by(dispatch.groups) + f" from {dispatch.base_group}" * any(dispatch.base_group)


def dispatch_facts(dispatch: Dispatch) -> Iterator[tuple[str, str]]:
    kernel, reflection = dispatch.kernel, dispatch.reflection
    if not (kernel and reflection):
        return
    subgroups = f", in subgroups of {kernel.subgroup_size}" * bool(kernel.subgroup_size)
    robust = f"; robust access: {', '.join(sorted(kernel.robust))}" * bool(kernel.robust)
    yield (
        "Workgroups",
        f"{groups_text(dispatch)}, each of {by(reflection.workgroup_size)} invocations{subgroups}{robust}",
    )
    matrices = [f"{each.rows}×{each.columns} {each.type} {each.use}" for each in reflection.matrices]
    if shapes := [str(each) for each in reflection.products] or matrices:
        yield "Matrices", ", ".join(shapes)
    if dispatch.buffers:
        yield "Buffers", buffers_text(dispatch)


def buffers_text(dispatch: Dispatch) -> str:
    texts = [
        f"{each}: {dispatch.type_of(each)} {by(each.shape) if each.shape and each.shape[1:] else byte_size(each.size)} "
        + ("out" if dispatch.is_written(each) else "in")
        for each in dispatch.buffers
    ]
    return "; ".join(texts[:_MOST_BUFFERS]) + f"; {len(texts) - _MOST_BUFFERS:,} more" * (len(texts) > _MOST_BUFFERS)


def wrong_outputs(
    views: Iterable[ViewComparison], patterns: Sequence[BufferPattern], *, with_values: bool
) -> tuple[WrongOutput, ...]:
    known = {(each.memory, each.offset): each for each in patterns}
    outputs = []
    for compared in [each for each in views if each.wrong.any()][:_MOST_OUTPUTS]:
        view = compared.view
        found = known.get((view.memory, view.offset))
        grid = found.grid if found else Grid(1, view.count, view.count)
        summary = f"{np.count_nonzero(compared.wrong):,} of {plural(view.count, 'element')} wrong"
        summary += f": {found.pattern.sentence}" if found else ""
        samples = tuple(_samples(compared, grid)) if with_values else ()
        maps = tuple(heat_maps(compared, grid, with_values=with_values))
        outputs.append(WrongOutput(str(view.buffer or f"memory {view.memory}"), view.type.name, summary, samples, maps))
    return tuple(outputs)


def _samples(compared: ViewComparison, grid: Grid) -> Iterator[Sample]:
    """The first wrong elements, and the worst."""
    places, type = np.flatnonzero(compared.wrong), compared.view.type
    worst = int(places[compared.error[places].argmax()])
    for index in list(dict.fromkeys([*places[: _SAMPLES - 1].tolist(), worst, int(places[-1])]))[:_SAMPLES]:
        row, column = grid.position(index)
        place = f"row {row}, column {column}" if grid.rows > 1 and grid.holds(row, column) else f"index {index}"
        expected, actual, low, high = (
            _number(bits[index : index + 1], type)
            for bits in (compared.expected, compared.actual, compared.low, compared.high)
        )
        if expected == actual:  # Two NaNs.
            expected, actual = (f"{expected} ({bits[index]:#x})" for bits in (compared.expected, compared.actual))
        yield Sample(place, expected, actual, f"exactly {low}" if low == high else f"{low} to {high}")


def _number(bits: NDArray[Any], type: ElementType) -> str:
    return type.spell(as_numbers(bits, type).item())


def faults(findings: Iterable[Finding]) -> tuple[Fault, ...]:
    def text(finding: Finding) -> str:
        where = ", ".join(str(each) for each in (finding.instruction, finding.invocation, finding.address) if each)
        return shown(finding.message + f" ({where})" * bool(where))

    return tuple(Fault(finding.kind, text(finding)) for finding in findings)


def listing(shader: Shader, remarks: Mapping[int, str]) -> tuple[Line, ...]:
    """`remarks` are by the position of an instruction. Of a huge shader, the part around the first of them."""
    try:
        texts = instruction_texts(shader.code)
    except TracetoolError as error:
        return (Line(f"; There is no disassembly: {shown(str(error))}"),)
    start = max(0, min(min(remarks, default=0) - _MOST_LINES // 2, len(texts) - _MOST_LINES))
    lines = [Line(f"; {plural(start, 'instruction')} before this")] * bool(start)
    for position, text in enumerate(texts[start : start + _MOST_LINES], start):
        # The shader's strings are public already. Only the line breaks of source text may stay as they are.
        text = "\n".join(printable(line.expandtabs()) for line in re.split(r"\r?\n", text))
        lines.append(Line(text, remarks.get(position, "")))
    rest = len(texts[start + _MOST_LINES :])
    return (*lines, *[Line(f"; {plural(rest, 'more instruction')}")] * bool(rest))


def rows_of(trace: Trace, found: Survey) -> tuple[Row, ...]:
    rows = []
    for index, result in found.results.items():
        dispatch = trace.dispatches[index]
        verdict, standing = (
            (result.verdict, STANDINGS[EXIT_CODES[result.verdict]]) if result else ("not run", "skipped")
        )
        if isinstance(result, Checked) and result.findings:
            standing = "failed"
        is_unconfirmed = index in found.unconfirmed and standing == "passed"
        detail = "to the recording; not compared with the reference" if is_unconfirmed else _detail(result)
        rows.append(Row(index, shown(dispatch.name, _LONGEST_CELL), groups_text(dispatch), verdict, standing, detail))
    return tuple(rows)


def _detail(result: DispatchResult | None) -> str:
    if result is None:
        return ""
    wrong = sum(buffer.mismatched for buffer in result.buffers) if result.verdict == "mismatch" else 0
    kinds = dict.fromkeys(each.kind for each in result.findings) if isinstance(result, Checked) else {}
    parts = [
        wrong and plural(wrong, "wrong element"),
        *kinds,
        result.executed == "lowered" and "lowered",
        result.reason,
    ]
    return shown("; ".join(part for part in parts if isinstance(part, str) and part), _LONGEST_CELL)


def tally_of(rows: Sequence[Row]) -> str:
    counts = Counter(row.verdict for row in rows)
    texts = [f"{count:,} {verdict}" for verdict, count in counts.most_common()]
    return f"{plural(len(rows), 'dispatch')}: {', '.join(texts) or 'nothing to judge'}"
