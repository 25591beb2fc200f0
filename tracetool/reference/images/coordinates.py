"""Turns the operands of a sampling instruction into positions in an image, and gradients into a level of detail."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tracetool.reference.images import cubes
from tracetool.reference.images.filters import Span
from tracetool.reference.intervals import Interval
from tracetool.reference.lanes import Array

_LOGARITHM = 1 / 8
"""The error of the piecewise linear logarithm that texture units take of a gradient."""
_STEEP, _ANY = 1 / 4, 2.0**20
"""Beyond this share of the major axis, the length of a cube's gradient may be anything up to the second."""


def span_of(interval: Interval) -> Span:
    return Span(interval.center, interval.low, interval.high)


def on_cube(direction: Sequence[Interval]) -> tuple[Array, list[Span]]:
    """The face, and the normalized position on it."""
    face = cubes.face_of([each.center for each in direction])
    s, t, major = _turned(face, direction)
    return face, [span_of(each / major).map(lambda array: array / 2 + 0.5) for each in (s, t)]


def cube_gradient(face: Array, direction: Sequence[Interval], gradient: Sequence[Interval]) -> list[Interval]:
    """A device may take the derivative, or the difference to the direction one whole gradient further.

    Where that direction is far enough to lie on another face, any level may come out.
    """
    (s, t, major), (ds, dt, change) = _turned(face, direction), _turned(face, gradient)
    exact = [(moved - along / major * change) / major * 0.5 for along, moved in ((s, ds), (t, dt))]
    if not major.rules.bounds:
        return exact
    ratio = major.center / (major.center + change.center)
    is_steep = reduce(np.maximum, (np.abs(each.center) for each in gradient)) > major.center * _STEEP
    ends = [
        (each.low, each.high, np.where(is_steep, -_ANY, each.low * ratio), np.where(is_steep, _ANY, each.high * ratio))
        for each in exact
    ]
    return [
        Interval(each.rules, each.center, reduce(np.minimum, four), reduce(np.maximum, four))
        for each, four in zip(exact, ends, strict=True)
    ]


def lod_of(gradients: Sequence[Sequence[Interval]], extent: Sequence[int], bounds: bool) -> Span:
    """A gradient's length may be anything from its largest component to √2 times the sum of them all."""
    lengths = []
    for gradient in gradients:
        parts = [span_of(abs(each)).times(size) for each, size in zip(gradient, extent, strict=False)]
        centers, lows, highs = zip(*parts, strict=True)
        center = np.sqrt(sum(each * each for each in centers))
        lengths.append((center, reduce(np.maximum, lows), math.sqrt(2) * sum(highs)) if bounds else (center,) * 3)
    center, low, high = (np.log2(np.maximum(*both)) for both in zip(*lengths, strict=True))
    return Span(center, low - _LOGARITHM * bounds, high + _LOGARITHM * bounds)


def _turned(face: Array, vector: Sequence[Interval]) -> list[Interval]:
    rules = vector[0].rules
    centers, lows, highs = (cubes.on_face(face, each) for each in zip(*map(span_of, vector), strict=True))
    ends = zip(centers, lows, highs, strict=True)
    return [Interval(rules, center, np.minimum(low, high), np.maximum(low, high)) for center, low, high in ends]
