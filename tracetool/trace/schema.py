"""The keys of trace.yaml. docs/format.md explains them."""

import difflib
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from tracetool.spirv.interface import OptimalLayout
from tracetool.trace import limits
from tracetool.trace.faults import SchemaError
from tracetool.trace.model import Robustness
from tracetool.trace.paging import Spool, paged
from tracetool.trace.values import Value

FORMAT = 1

TEXT_KEYS = frozenset(
    {"name", "description", "notes", "shader", "defines", "entry", "data", "recorded_on", "unsupported", "failure"}
)

Word = Annotated[int, Meta(ge=0, lt=1 << 32)]
Size = Annotated[int, Meta(ge=0, le=limits.MEMORY_SIZE)]
Counts = Annotated[list[Word], Meta(min_length=1, max_length=3)]


class _Entry(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True, gc=False):
    pass


class Values(_Entry, kw_only=True, frozen=True):
    type: str
    values: list[Value]


class OptimalEntry(_Entry, kw_only=True, frozen=True):
    offset: Size = 0
    size: Size
    rows: Annotated[int, Meta(ge=1, lt=1 << 32)]
    columns: Annotated[int, Meta(ge=1, lt=1 << 32)]
    type: str
    layout: OptimalLayout


class MemoryEntry(_Entry, kw_only=True, frozen=True):
    type: str | None = None
    size: Size | None = None
    data: str | None = None
    values: list[Value] | None = None
    expected: str | list[Value] | Values | None = None
    address: Annotated[int, Meta(ge=1)] | None = None
    optimal: list[OptimalEntry] | None = None


class BufferEntry(MemoryEntry, kw_only=True, frozen=True):
    set: Word = 0
    binding: Word
    element: Word = 0
    memory: Word | None = None
    offset: Size = 0
    shape: Annotated[tuple[Size, ...], Meta(max_length=32)] | None = None


class RecorderEntry(_Entry, kw_only=True, frozen=True):
    device: str
    driver: str = ""
    driver_version: str = ""
    api_version: str = ""
    executed: Literal["native", "lowered", "reference"] = "native"


class DispatchEntry(_Entry, kw_only=True, frozen=True):
    name: str = ""
    shader: str | None = None
    defines: dict[str, Value] | None = None
    entry: str = "main"
    specialization: dict[Word, Value] | None = None
    push_constants: Values | list[Values] | None = None
    subgroup_size: Literal[1, 2, 4, 8, 16, 32, 64, 128] | None = None
    full_subgroups: bool = False
    robust: frozenset[Robustness] = frozenset()
    groups: Counts
    base_group: Counts | None = None
    memory: list[MemoryEntry] | None = None
    buffers: list[BufferEntry] | None = None
    recorded_on: RecorderEntry | None = None
    unsupported: Annotated[str, Meta(min_length=1)] | None = None
    failure: str | None = None


class Manifest(_Entry, kw_only=True, frozen=True):
    format: Literal[1]
    description: str = ""
    dispatches: list[DispatchEntry]
    notes: tuple[str, ...] = ()


_ENTRY_UNDER: dict[str | int, type[_Entry]] = {
    "dispatches": DispatchEntry,
    "buffers": BufferEntry,
    "memory": MemoryEntry,
    "optimal": OptimalEntry,
    "recorded_on": RecorderEntry,
    "push_constants": Values,
    "expected": Values,
}


def validate(document: Any) -> tuple[Manifest, Sequence[DispatchEntry]]:
    """The manifest's own list is left empty. In a long trace, a dispatch is checked when it is first asked for."""
    if not isinstance(document, dict):
        raise SchemaError((), f"a trace starts with `format: {FORMAT}` and `dispatches:`")
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise SchemaError(["format"], f"the trace has format {version}, and this tracetool reads {FORMAT}; upgrade it")
    # Keys that start with `x-` are the place for anchors.
    known = {key: value for key, value in document.items() if not str(key).startswith("x-")}
    listed = known.get("dispatches")
    if not isinstance(listed, list | Spool):
        return _convert(known), ()  # This raises, and says what is there instead.
    spool = listed if isinstance(listed, Spool) else Spool(listed)  # An alias gives a plain list.

    def page(start: int) -> list[DispatchEntry]:
        return _convert({"format": FORMAT, "dispatches": spool.page(start)}, start).dispatches

    return _convert(known | {"dispatches": []}), paged(len(spool), page)


def _convert(known: dict[Any, Any], first_dispatch: int = 0) -> Manifest:
    try:
        return msgspec.convert(known, Manifest, strict=False)
    except msgspec.ValidationError as error:
        fault = _explain(str(error))
        if first_dispatch:
            fault.place = ["dispatches", first_dispatch + int(fault.place[1]), *fault.place[2:]]
        raise fault from None


def json_schema() -> dict[str, Any]:
    """For editors. `python -m tracetool.trace.schema` prints it."""
    _, definitions = msgspec.json.schema_components([Manifest])
    manifest = definitions.pop("Manifest") | {"title": "tracetool trace", "patternProperties": {"^x-": {}}}
    # A define may have no value.
    definitions["DispatchEntry"]["properties"]["defines"] = {"type": "object"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **manifest, "$defs": definitions}


def _explain(text: str) -> SchemaError:
    message, _, path = text.rpartition(" - at ") if " - at `" in text else (text, "", "")
    place: list[str | int] = [name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path)]
    keys = [step for step in place if isinstance(step, str)]
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.S):
        valid = (_ENTRY_UNDER[keys[-1]] if keys else Manifest).__struct_fields__
        nearest = difflib.get_close_matches(unknown[1].lower(), valid, 1, 0)[0]
        return SchemaError([*place, unknown[1]], f"`{unknown[1]}` is not a key here; did you mean `{nearest}`?")
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", message):
        return SchemaError(place, f"the key `{missing[1]}` is missing")
    for theirs, ours in {
        "array": "list",
        "object": "mapping",
        "str": "text",
        "Invalid enum value": "cannot be",
    }.items():
        message = re.sub(rf"\b{theirs}\b", ours, message)
    return SchemaError(place, f"`{keys[-1] if keys else 'trace'}`: {message[0].lower()}{message[1:]}")


if __name__ == "__main__":
    print(msgspec.json.format(msgspec.json.encode(json_schema())).decode())
