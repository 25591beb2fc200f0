"""What an image, a sampler or a sampled image is while a shader runs."""

import numpy as np

from tracetool.lazy_dataclass import dataclass
from tracetool.reference.lanes import EVERY_LANE, Array
from tracetool.reference.pointers import MemoryPointer, Window
from tracetool.reference.values import worst

Options = tuple[tuple[Array, Window], ...]
"""Descriptors, each with the lanes that hold it."""


@dataclass(frozen=True, slots=True, eq=False)
class Handle:
    images: Options
    samplers: Options
    unknown: Array | None = None
    """The codes of origins, where the index into an array of descriptors is unpredictable."""

    @staticmethod
    def at(pointer: MemoryPointer) -> "Handle":
        options = ((EVERY_LANE.array, pointer.window),)
        return Handle(options, options, pointer.unknown)

    def with_sampler(self, sampler: "Handle") -> "Handle":
        return Handle(self.images, sampler.samplers, worst(self.unknown, sampler.unknown))

    def merge(self, condition: Array, other: "Handle") -> "Handle":
        ours = None if self.unknown is None else self.unknown * condition
        theirs = None if other.unknown is None else other.unknown * ~condition
        images = _merged(condition, self.images, other.images)
        return Handle(images, _merged(condition, self.samplers, other.samplers), worst(ours, theirs))


def _merged(condition: Array, first: Options, second: Options) -> Options:
    found: dict[int, tuple[Array, Window]] = {}
    for side, options in ((condition, first), (~condition, second)):
        for lanes, window in options:
            earlier, _ = found.get(id(window), (np.False_, window))
            found[id(window)] = (side & lanes) | earlier, window
    return tuple(each for each in found.values() if each[0].any())
