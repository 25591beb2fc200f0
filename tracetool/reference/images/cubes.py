"""The faces of a cube map."""

from collections.abc import Sequence

import numpy as np

from tracetool.reference.lanes import Array

_AXES = np.array([(2, 1, 0), (2, 1, 0), (0, 2, 1), (0, 2, 1), (0, 1, 2), (0, 1, 2)])
_SIGNS = np.array([(-1, -1, 1), (1, -1, -1), (1, 1, 1), (1, -1, -1), (1, -1, 1), (-1, -1, -1)])
"""For each face, which components of a direction are s, t and the major axis, and with which signs."""


def face_of(direction: Sequence[Array]) -> Array:
    x, y, z = map(np.abs, direction)
    axis = np.where((z >= x) & (z >= y), 2, np.where(y >= x, 1, 0))
    return np.asarray(2 * axis + (np.choose(axis, direction) < 0))


def on_face(face: Array, vector: Sequence[Array]) -> list[Array]:
    """A vector's components along s, t and the face's major axis."""
    return [np.choose(_AXES[face, part], vector) * _SIGNS[face, part] for part in range(3)]


def across_edge(face: Array, x: Array, y: Array, size: Array) -> tuple[Array, Array, Array]:
    """The face, X and Y of a texel that may lie one step beyond an edge, but not beyond a corner."""
    parts = 2 * x + 1 - size, 2 * y + 1 - size, size
    signed = [each * _SIGNS[face, part] for part, each in enumerate(parts)]
    direction = [np.choose(np.argsort(_AXES)[face, axis], signed) for axis in range(3)]
    face = face_of(direction)
    s, t, major = on_face(face, direction)
    return face, (s + major) * size // (2 * major), (t + major) * size // (2 * major)
