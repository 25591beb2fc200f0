"""The factors that a float was just computed from. A compiler may regroup them with the next operation's."""

from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from tracetool.reference.lanes import Array


class Factorization(NamedTuple):
    factors: tuple[Array, ...]
    divisors: tuple[Array, ...] = ()
    """Its magnitude is that of the factors' product over the divisors'. Any other number is its own only factor."""
    cancelled: Array | None = None
    """For an exact result: by how much the magnitudes of its terms exceed its own."""

    @property
    def parts(self) -> tuple[Array, ...]:
        return self.factors + self.divisors

    def map(self, move: Callable[[Array], Array]) -> "Factorization":
        cancelled = None if self.cancelled is None else move(self.cancelled)
        return Factorization(tuple(map(move, self.factors)), tuple(map(move, self.divisors)), cancelled)

    def where(self, condition: Array, other: "Factorization") -> "Factorization":
        """This one where the condition holds, and the other elsewhere."""

        def chosen(ours: tuple[Array, ...], theirs: tuple[Array, ...]) -> tuple[Array, ...]:
            return tuple(np.where(condition, *both) for both in zip_longest(ours, theirs, fillvalue=1))

        cancelled = None
        if self.cancelled is not None or other.cancelled is not None:
            one, another = (0.0 if each.cancelled is None else each.cancelled for each in (self, other))
            cancelled = np.where(condition, one, another)
        return Factorization(chosen(self.factors, other.factors), chosen(self.divisors, other.divisors), cancelled)
