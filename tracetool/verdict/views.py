"""The typed ranges in which a memory is compared."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.trace.data import Bytes, Data
from tracetool.trace.model import Buffer, Dispatch


@dataclass(frozen=True, slots=True)
class View:
    memory: int
    offset: int
    size: int
    type: ElementType
    buffer: Buffer | None = None
    stray: bool = False
    """The shader should not write here, so this is worth a mention only if it differs."""
    margins: tuple[int, int] = (0, 0)
    """If it is a part of a view: that one's bytes before and after it."""

    @property
    def whole(self) -> "View":
        before, after = self.margins
        return replace(self, offset=self.offset - before, size=before + self.size + after, margins=(0, 0))

    @property
    def first(self) -> int:
        """The index of its first element in the whole."""
        return self.margins[0] // self.type.size

    @property
    def count(self) -> int:
        return self.size // self.type.size

    @property
    def place(self) -> tuple[int | None, int | None, int, int, int, str, int]:
        """The fields of a `BufferPlace`."""
        buffer = self.buffer
        set, binding, element = (buffer.set, buffer.binding, buffer.element) if buffer else (None, None, 0)
        return set, binding, element, self.memory, self.offset, self.type.name, self.count

    def bits(self, memory: Bytes) -> NDArray[Any]:
        return memory[self.offset : self.offset + self.size].view(self.type.raw_dtype)

    def read(self, memory: Data) -> NDArray[Any]:
        """The view's bits, for which no more of the memory is read than it takes."""
        return memory.read_range(self.offset, self.offset + self.size).view(self.type.raw_dtype)


def views_of(dispatch: Dispatch, index: int) -> list[View]:
    """Views that together cover every byte of a memory: its written buffers, then whatever is left."""
    memory = dispatch.memories[index]
    bound = [buffer for buffer in dispatch.buffers if buffer.memory == index and buffer.size]
    views: list[View] = []
    # Shaders bind one range twice, to write it as numbers or as packed words. It is compared once, as numbers.
    written = [buffer for buffer in bound if dispatch.is_written(buffer)] or bound
    for buffer in sorted(written, key=lambda each: (dispatch.type_of(each).kind != "float", -each.size)):
        type = dispatch.type_of(buffer)
        size = buffer.size - buffer.size % type.size
        if not any(view.offset <= buffer.offset and buffer.offset + size <= view.offset + view.size for view in views):
            views.append(View(index, buffer.offset, size, type, buffer))
    reflection = dispatch.reflection
    addressed = not bound or bool(memory.address is not None and reflection and reflection.writes_addresses)
    type = (addressed and reflection and reflection.addressed_type) or ELEMENT_TYPES["u32"]
    covered = 0
    for start, end in [*sorted((view.offset, view.offset + view.size) for view in views), (memory.size, 0)]:
        if start > covered:
            whole = (start - covered) // type.size * type.size if covered % type.size == 0 else 0
            views.append(View(index, covered, whole, type, stray=not addressed))
            views.append(
                View(index, covered + whole, start - covered - whole, ELEMENT_TYPES["u8"], stray=not addressed)
            )
        covered = max(covered, end)
    return [view for view in views if view.size]


def as_numbers(bits: NDArray[Any], type: ElementType) -> NDArray[Any]:
    """Floats widen to f64, which is exact. Integers keep their type."""
    with np.errstate(invalid="ignore"):
        return bits.view(type.dtype).astype(np.float64) if type.kind == "float" else bits.view(type.dtype)
