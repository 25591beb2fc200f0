"""Prints the ranges of a run's values, and one dispatch in full."""

from tracetool.cli.printing import byte_size, in_full, print_table, say
from tracetool.text import dimensions, dispatch_title
from tracetool.trace.model import slot_name
from tracetool.workflows.info import DispatchInfo, KernelInfo
from tracetool.workflows.naming import FieldValue
from tracetool.workflows.values import MARK_WORDS, BufferValues, Values, place_of

_MARKS = 20


def print_values(dispatches: list[DispatchInfo]) -> None:
    rows: list[tuple[object, ...]] = [("dispatch", "name", "largest input", "output", "changed to", "not finite", "")]
    for each in dispatches:
        buffers = each.values or []
        inputs = [one.before for one in buffers if one.before and one.is_float]
        largest = f"{max(one.peak for one in inputs):.4g}" if inputs else ""
        largest += ", NaN" if any(one.nan for one in inputs) else ", inf" if any(one.infinity for one in inputs) else ""
        head: tuple[object, ...] = (each.index, each.name, largest)
        remark = "◀ " + ", ".join(MARK_WORDS[one.kind] for one in each.marks) if each.marks else ""
        outputs = [
            (
                f"{place_of(one)} ({one.type})",
                _range(one.changed) if one.changed.count else "unchanged",
                _specials(one.changed),
            )
            for one in buffers
            if one.changed
        ]
        for output in outputs or [("none recorded", "", "")]:
            rows.append((*head, *output, remark))
            head, remark = ("", "", ""), ""
    print_table(rows)
    say()
    marks = [(each, mark) for each in dispatches for mark in each.marks or ()]
    for each, mark in in_full(marks, _MARKS):
        say(f"{dispatch_title(each.index, each.name)}: {MARK_WORDS[mark.kind]}: {mark.message}", "yellow")
    if not marks and any(one.after for each in dispatches for one in each.values or ()):
        say("No recorded dispatch writes a NaN or makes an infinity, and no floats explode.")


def print_in_full(dispatch: DispatchInfo, kernel: KernelInfo | None) -> None:
    say(dispatch_title(dispatch.index, dispatch.name), "cyan")
    for label, text in (("Unsupported", dispatch.unsupported), ("Failed", dispatch.failure)):
        if text is not None:
            say(f"  {label}: {text}")
    detail = dispatch.detail
    start = f", from {dimensions(detail.base_group)}" if detail and any(detail.base_group) else ""
    size = f", each {dimensions(kernel.workgroup_size)}" if kernel else ""
    say(f"  Workgroups: {dimensions(dispatch.groups)}{start}{size}")
    if not (kernel and detail):
        return
    say(f"  Shader: {kernel.shader}, entry point {kernel.entry}, SPIR-V {kernel.spirv_version}")
    say(f"  Subgroup size: {kernel.subgroup_size or 'any'}; shared memory: {byte_size(kernel.shared_size)}")
    for label, items in (("Matrices", kernel.products), ("Robustness", kernel.robust)):
        if items:
            say(f"  {label}: {'; '.join(items)}")
    if detail.constants:
        rows = ((c.id, c.name, c.type, c.value, "" if c.specialized else "default") for c in detail.constants)
        _table([("constant", "name", "type", "value", ""), *rows])
    _print_fields("push constant", detail.push_constants)
    values = {(each.set, each.binding, each.element, each.memory): each for each in dispatch.values or ()}
    buffers: list[tuple[object, ...]] = [("buffer", "name", "access", "size", "type", "before", "after", "changed")]
    for buffer, more in zip(dispatch.buffers, detail.buffers, strict=True):
        found = values.get((buffer.set, buffer.binding, buffer.element, buffer.memory))
        slot = slot_name(buffer.set, buffer.binding, buffer.element)
        buffers.append((slot, more.name, buffer.access, byte_size(buffer.size), *_cells(found, more.kind)))
    for memory in dispatch.addressed:
        found = values.get((None, None, 0, memory.memory))
        buffers.append((f"memory {memory.memory}", memory.address, "", byte_size(memory.size), *_cells(found, "")))
    if buffers[1:]:
        _table(buffers)
    for buffer, more in zip(dispatch.buffers, detail.buffers, strict=True):
        if buffer.texels:
            say(f"  {slot_name(buffer.set, buffer.binding, buffer.element)}: {more.kind or 'unused'}, {buffer.texels}")
        _print_fields(f"uniform in {slot_name(buffer.set, buffer.binding, buffer.element)}", more.fields)
    for mark in dispatch.marks or ():
        say(f"  {MARK_WORDS[mark.kind]}: {mark.message}", "yellow")


def _print_fields(heading: str, fields: list[FieldValue]) -> None:
    if fields:
        _table([(heading, "offset", "type", "value"), *((f.name, f.offset, f.type, f.value) for f in fields)])


def _table(rows: list[tuple[object, ...]]) -> None:
    say()
    print_table(rows, "  ")


def _cells(found: BufferValues | None, kind: str) -> tuple[str, ...]:
    if not found:
        return kind, "", "", ""
    before, after, changed = (
        ", ".join(filter(None, [_range(each), _specials(each)])) if each else ""
        for each in (found.before, found.after, found.changed)
    )
    if found.changed and found.after:
        count = f"{found.changed.count:,} of {found.after.count:,}"
        changed = count if changed in ("", after) else f"{count}: {changed}"
    return found.type, before, after, changed


def _range(values: Values) -> str:
    if values.min is None:
        return ""
    return " to ".join(f"{each:.4g}" if isinstance(each, float) else str(each) for each in (values.min, values.max))


def _specials(values: Values) -> str:
    return ", ".join(f"{count:,} {word}" for count, word in ((values.nan, "NaN"), (values.infinity, "inf")) if count)
