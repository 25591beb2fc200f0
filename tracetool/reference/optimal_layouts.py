"""Matrices in the optimal layouts of cooperative vectors. The reference has them only as the trace describes them."""

import numpy as np

from tracetool.errors import UnsupportedError
from tracetool.reference.lanes import Array
from tracetool.reference.machine import Machine
from tracetool.reference.observers import Observer, Region, Site
from tracetool.spirv.reflection_model import OptimalShape


class MatrixFinder(Observer):
    """Notes the matrices that the trace does not describe, and lets them be read as if it did."""

    def __init__(self) -> None:
        self.found: dict[tuple[int, int], OptimalShape] = {}
        """By memory and offset."""


def expect_matrix(machine: Machine, site: Site, region: Region, offsets: Array, shape: OptimalShape) -> None:
    """Raises UnsupportedError unless the trace has such a matrix wherever an active lane looks for it."""
    if region.memory is None:
        return
    described = {each.offset: each.shape for each in machine.run.dispatch.memories[region.memory].optimal}
    finders = [each for each in machine.observers if isinstance(each, MatrixFinder)]
    for offset in map(int, np.unique(machine.mask.pick(offsets))):
        start = region.start + offset
        # One that does not even fit is an access out of bounds, and is reported as such.
        if described.get(start) == shape or not 0 <= offset <= region.size - shape.plain_size:
            continue
        if not finders:
            held = f"has a {described[start]} there" if start in described else "lists none there under `optimal`"
            raise UnsupportedError(f"{site} uses a {shape} at byte {offset} of {region.name}, and the trace {held}")
        for finder in finders:
            finder.found[region.memory, start] = shape


def refuse_plain_access(machine: Machine, site: Site, region: Region, offsets: Array, size: int, active: Array) -> None:
    """What such an access finds depends on the device's layout."""
    assert region.memory is not None
    for matrix in machine.run.dispatch.memories[region.memory].optimal:
        start = matrix.offset - region.start
        if ((offsets < start + matrix.size) & (offsets + size > start) & active).any():
            raise UnsupportedError(f"{site} reaches into a {matrix.shape}, whose bytes only its device knows")
