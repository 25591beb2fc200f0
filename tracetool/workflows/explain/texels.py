"""Which bytes of an image belong to which scalar of an instruction."""

from collections.abc import Sequence

import numpy as np

from tracetool.reference import Access, Region
from tracetool.workflows.explain.scalars import Path
from tracetool.workflows.explain.tape import Tape

Tap = tuple[Region, int]
"""A byte of a view."""


def written(access: Access, byte: int) -> Path:
    """The component of a written color that fills this byte of the texel, or its top."""
    assert access.region.buffer and access.region.buffer.image
    below = [each.name for each in access.region.buffer.image.format.components if each.shift < 8 * byte + 8]
    return (max("RGBA".find(below[-1]), 0),)


def copied(tape: Tape, time: int, path: Path, texels: Sequence[Tap]) -> Tap | None:
    """The last byte of the component that a scalar of the result copies, among the texels that were read."""
    instruction, index = tape.at(time), path[0] if path else 0
    if "Dref" in instruction.op or not texels:
        return None
    if instruction.op == "OpImageGather":
        texels, index = texels[index : index + 1] if len(texels) == 4 else (), tape.types.integer(instruction.component)
    found = [tap for each in texels if (tap := _component(each, index))]
    if len(texels) == 1:
        return found[0] if found else None
    return next((each for each in found if not _is_finite(tape, each)), None)


def _component(texel: Tap, index: int) -> Tap | None:
    region, offset = texel
    assert region.buffer and region.buffer.image
    view = region.buffer.image
    if view.format.is_compressed:
        return texel
    name = view.swizzle[index & 3].upper()
    parts = (each for each in view.format.components if each.name == name or (name == "R" and each.name in "DS"))
    return next(((region, offset + (each.shift + each.bits - 1) // 8) for each in parts), None)


def _is_finite(tape: Tape, tap: Tap) -> bool:
    region, last = tap
    assert region.buffer and region.buffer.image and region.memory is not None
    type, end = region.buffer.image.format.element, region.start + last + 1
    content = tape.dispatch.memories[region.memory].before.read_range(end - type.size, end)
    return type.kind != "float" or bool(np.isfinite(content.view(type.dtype)).all())
