"""The factors that a float was just computed from. A compiler may regroup them with the next operation's."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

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

    @staticmethod
    def combined(given: Sequence["Factorization"], join: Callable[[list[Any]], Array]) -> "Factorization":
        """The factorization of a value whose elements `join` picks from several."""

        def joined(parts: list[tuple[Array, ...]]) -> tuple[Array, ...]:
            return tuple(join(list(each)) for each in zip_longest(*parts, fillvalue=1))

        cancelled = None
        if any(each.cancelled is not None for each in given):
            cancelled = join([0.0 if each.cancelled is None else each.cancelled for each in given])
        factors, divisors = joined([each.factors for each in given]), joined([each.divisors for each in given])
        return Factorization(factors, divisors, cancelled)
