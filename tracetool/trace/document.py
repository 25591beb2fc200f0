"""Parses YAML text into plain lists, dicts and scalars.

This works on libyaml's events rather than through `yaml.load`, which is several times slower, takes the last of two
equal keys in silence, reads `1e-3` as text and `no` as false, and expands aliases without bound.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import IO, Any

import yaml
from yaml import (
    AliasEvent,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

from tracetool.trace import limits
from tracetool.trace.faults import DocumentError, Place, SchemaError
from tracetool.trace.schema import TEXT_KEYS, compact

_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+(_[0-9a-fA-F]+)*|0[bB][01]+|0[oO][0-7]+|(?P<decimal>[0-9]+(_[0-9]+)*))")
_REAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+\.?[0-9]*)([eE][-+]?[0-9]+)?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_WORDS_OF_FLOATS = {f"{sign}.{word}": f"{sign}{word}" for sign in ("", "+", "-") for word in ("inf", "nan")}
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_NUMBER_STARTS = frozenset("+-.0123456789")
_NO_KEY = object()
_HINTS = {
    b"```": "remove the ``` lines around it",
    "\N{NO-BREAK SPACE}".encode(): "here or on the line above is a no-break space; replace it with a plain one",
    b"\t": "indent with spaces, not tabs",
}


def load(file: IO[bytes]) -> Any:
    """Scalars below one of `TEXT_KEYS` stay as they were typed. Others become numbers and Booleans where they can.

    One of `TEXT_KEYS` that is null counts as absent.
    """
    try:
        return _build(_events(file))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = mark.line + 1 if mark else 1
        near = b"".join(islice(_rewound(file), max(line - 2, 0), line))
        cause = next((hint for sign, hint in _HINTS.items() if sign in near), f"{error.problem} {error.context or ''}")
        raise DocumentError(line, f"this is not valid YAML: {cause.strip()}") from None
    except yaml.reader.ReaderError as error:
        line = _rewound(file).read(error.position).count(b"\n") + 1
        raise DocumentError(line, f"{error.reason}; save it as UTF-8") from None


def line_of(file: IO[bytes], place: Place) -> int:
    """The line of the value at `place`, or of the nearest value around it. For errors: it reads the text again."""
    wanted = [str(step) for step in place]
    path: list[str] = []
    levels: list[list[Any]] = []  # for each open collection: whether it is a mapping, and its nodes so far
    line, best = 1, 0
    for event in _events(file):
        if isinstance(event, MappingEndEvent | SequenceEndEvent):
            levels.pop()
            del path[len(levels) :]
            if len(levels) < best:
                break
        elif isinstance(event, yaml.NodeEvent):
            if levels:
                is_mapping, count = levels[-1]
                levels[-1][1] += 1
                if not is_mapping or count % 2 == 0:
                    path[len(levels) - 1 :] = [getattr(event, "value", "") if is_mapping else str(count)]
                    if len(path) > best and path == wanted[: len(path)]:
                        line, best = _line(event), len(path)
            if isinstance(event, yaml.CollectionStartEvent):
                levels.append([isinstance(event, MappingStartEvent), 0])
    return line


def _events(file: IO[bytes]) -> Iterator[Any]:
    return iter(yaml.CSafeLoader(file).get_event, None)


def _rewound(file: IO[bytes]) -> IO[bytes]:
    file.seek(0)
    return file


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


@lru_cache(maxsize=4096)
def scalar(text: str) -> Any:
    """A number, a Boolean or None if the text spells one, else the text."""
    if len(text) > 400 or (len(text) > len("false") and text[0] not in _NUMBER_STARTS):
        return text
    if found := _INTEGER.fullmatch(text):
        return -0.0 if text == "-0" else int(text, 10 if found["decimal"] else 0)
    if _REAL.fullmatch(text):
        return float(text)
    return _WORDS.get(text.lower(), _WORDS_OF_FLOATS.get(text.lower(), text))


class _Dispatches(list[Any]):
    def append(self, item: Any) -> None:
        if len(self) == limits.DISPATCHES:
            raise SchemaError(["dispatches"], f"there are too many dispatches; the limit is {limits.DISPATCHES:,}")
        super().append(compact(item))


def _build(events: Iterator[Any]) -> Any:
    """One flat loop, since it runs millions of times for a large capture."""
    anchors: dict[str, tuple[Any, int, int]] = {}  # with the nodes and the characters that an alias repeats
    stack: list[tuple[Any, Any, bool, Any, int, int]] = []
    documents: list[Any] = []
    parent: Any = documents
    key: Any = None  # None in a list; in a mapping, _NO_KEY or the key that waits for its value
    as_text = False
    nodes = repeated = 0
    most_nodes = limits.MANIFEST_NODES
    for event in events:
        kind = type(event)
        if kind is ScalarEvent:
            nodes += 1
            value = event.value
            if event.anchor or event.tag:
                _refuse_tag(event)
                anchors[event.anchor] = (value, 1, len(value))
            if not (as_text or key in TEXT_KEYS):
                value = scalar(value)
            elif value in _NULLS and not (as_text or event.style):
                key = _NO_KEY
                continue
        elif kind is MappingStartEvent or kind is SequenceStartEvent:
            if event.tag or len(stack) == limits.MANIFEST_DEPTH:
                _refuse_tag(event)
                raise DocumentError(_line(event), f"nesting passes the limit of {limits.MANIFEST_DEPTH} levels")
            stack.append((parent, key, as_text, event, nodes, repeated))
            nodes += 1
            as_text = as_text or key in TEXT_KEYS
            if kind is MappingStartEvent:
                parent, key = {}, _NO_KEY
            else:
                parent, key = _Dispatches() if len(stack) == 2 and key == "dispatches" else [], None
            continue
        elif kind is MappingEndEvent or kind is SequenceEndEvent:
            value = _merged(parent, event) if key is _NO_KEY and "<<" in parent else parent
            parent, key, as_text, start, nodes_before, repeated_before = stack.pop()
            if start.anchor:
                length = event.end_mark.index - start.start_mark.index + repeated - repeated_before
                anchors[start.anchor] = (value, nodes - nodes_before, length)
        elif kind is AliasEvent:
            if event.anchor not in anchors:
                raise DocumentError(_line(event), f"the alias *{event.anchor} has no anchor before it")
            value, size, length = anchors[event.anchor]
            nodes, repeated = nodes + size, repeated + length
            if event.end_mark.index + repeated > limits.MANIFEST_SIZE:
                most = limits.MANIFEST_SIZE // limits.MIB
                raise DocumentError(_line(event), f"values and aliases pass the limit of {most} MiB")
            if type(value) is str and not (as_text or key in TEXT_KEYS):
                value = scalar(value)
        elif kind is DocumentStartEvent and any(documents):
            raise DocumentError(_line(event), "a second YAML document starts here; a trace is one")
        else:
            continue

        if nodes > most_nodes:
            raise DocumentError(_line(event), f"values and aliases pass the limit of {most_nodes:,}")
        if key is None:
            parent.append(value)
        elif key is not _NO_KEY:
            parent[key] = value
            key = _NO_KEY
        elif type(value) is not str and type(value) is not int:
            raise DocumentError(_line(event), "a key must be a word or a whole number")
        elif value in parent:
            raise DocumentError(_line(event), f"the key `{value}` is repeated; keep one")
        else:
            key = value
    return documents[-1] if documents else None


def _refuse_tag(event: Any) -> None:
    if event.tag:
        raise DocumentError(_line(event), f"YAML tags are not allowed; remove {event.tag}")


def _merged(mapping: dict[Any, Any], event: Any) -> dict[Any, Any]:
    sources = mapping.pop("<<")
    merged: dict[Any, Any] = {}
    for source in reversed(sources) if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise DocumentError(_line(event), "`<<` takes a mapping, or a list of them")
        merged |= source
    return merged | mapping
