"""Which invocation holds which element of a cooperative matrix. Devices choose freely, so there are several."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from tracetool.reference.lanes import Array

Layout = Literal["rows", "columns", "scattered"]
TRIED_LAYOUT: Layout = "scattered"
"""The one that shows whether outputs depend on the layout."""


class FragmentLayout(NamedTuple):
    """How a matrix is split into fragments, one for each invocation that holds it."""

    elements: Array
    """By holder and index, the element in row-major order. Where the shares are too long, they repeat elements."""
    holders: Array
    """By row and column."""
    indexes: Array
    """By row and column, the index in the holder's share."""


@lru_cache(maxsize=64)
def fragment_layout(layout: Layout, rows: int, columns: int, use: str | None, holders: int) -> FragmentLayout:
    """Deals the elements out. Scattered ones lie differently for each use, as they do on real hardware."""
    count = rows * columns
    length = -(-count // holders)
    if layout == "rows":
        order = np.arange(count)
    elif layout == "columns":
        order = np.arange(count).reshape(rows, columns).T.reshape(-1)
    else:
        order = np.random.default_rng([count, ("A", "B", "accumulator", None).index(use)]).permutation(count)
    place = np.argsort(order).reshape(rows, columns)
    return FragmentLayout(np.resize(order, (holders, length)), place // length, place % length)
