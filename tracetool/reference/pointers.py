"""What a pointer is while a shader runs. A device address is a plain 64-bit value."""

from typing import NamedTuple

from tracetool.reference.lanes import Array
from tracetool.reference.observers import Region
from tracetool.reference.spaces import Space
from tracetool.reference.values import Value
from tracetool.reference.variables import Cell
from tracetool.spirv.types import Type


class Window(NamedTuple):
    """A region, and where its bytes are."""

    region: Region
    space: Space
    start: Array | int
    """In the space. Each workgroup, or each invocation, has its own copy of a variable."""


class MemoryPointer:
    __slots__ = ("offset", "type", "unknown", "window")

    def __init__(self, window: Window, offset: Array, type: Type, unknown: Array | None = None) -> None:
        self.window = window
        self.offset = offset
        self.type = type
        self.unknown = unknown
        """The codes of origins, where the offset is unpredictable."""


class VariablePointer:
    __slots__ = ("cell", "path")

    def __init__(self, cell: Cell, path: tuple[Value, ...] = ()) -> None:
        self.cell = cell
        self.path = path


class Descriptors:
    """Points to an array of buffers."""

    __slots__ = ("type", "windows")

    def __init__(self, windows: dict[int, Window], type: Type) -> None:
        self.windows = windows
        self.type = type


class Choice:
    """Points to different variables or buffers in different lanes."""

    __slots__ = ("options",)

    def __init__(self, options: "list[tuple[Array, Pointer]]") -> None:
        self.options = options


class Address(Value):
    """A device address that remembers its pointee, since a member's matrix layout is not part of the pointer's type."""

    __slots__ = ("pointee",)
    pointee: Type


Pointer = MemoryPointer | VariablePointer | Descriptors | Choice | Value
