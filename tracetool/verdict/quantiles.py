"""Quantiles of an array. NumPy's own import its masked arrays, which takes longer than judging a small dispatch."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def quantile(values: NDArray[Any], share: float) -> float:
    """Linear between the two nearest values, as `np.quantile` is. NaN if there is a NaN, or no value."""
    if not values.size or np.isnan(values).any():
        return math.nan
    place, weight = divmod((values.size - 1) * share, 1)
    ordered = np.partition(values, int(place), axis=None)
    below = float(ordered[int(place)])
    return below * (1 - weight) + float(ordered[int(place) + 1 :].min()) * weight if weight else below


def median(values: NDArray[Any]) -> float:
    return quantile(values, 0.5)
