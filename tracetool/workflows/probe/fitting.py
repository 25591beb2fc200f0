"""Finds the adder that gives a device's results."""

from collections.abc import Iterator, Sequence
from itertools import product as combinations
from typing import NamedTuple

import numpy as np

from tracetool.reference import MODELS, Adder, Aligned, Array, Sequential, multiply_add
from tracetool.workflows.probe.operands import Operands

_BLOCKS = (2, 4, 8, 16, 32)
_BITS = range(10, 41)
_FINALISTS = 8


class Sample(NamedTuple):
    operands: Operands
    results: Array


def same_results(first: Array, second: Array) -> Array:
    """Bit for bit, but a NaN's sign and payload are the device's choice."""
    bits = f"u{first.itemsize}"
    with np.errstate(invalid="ignore"):
        return np.asarray((first.view(bits) == second.view(bits)) | (np.isnan(first) & np.isnan(second)))


def share_given(adder: Adder, samples: Sequence[Sample], depth: int) -> float:
    """The share of the results that the adder gives, if each instruction takes `depth` steps along K."""
    return float(np.mean([same_results(multiply_add(adder, *each.operands, depth), each.results) for each in samples]))


def gives_all(adder: Adder, samples: Sequence[Sample], depth: int) -> bool:
    """The first sample alone rules out most adders."""
    return all(share_given(adder, [each], depth) == 1 for each in samples)


def best_adder(samples: Sequence[Sample], depth: int) -> Adder:
    """The adder that fits best; among equals, a model's. The first two samples sort out the hopeless ones."""
    known = list(dict.fromkeys(each for model in MODELS.values() for each in model.adders))
    for adder in known:
        if gives_all(adder, samples, depth):
            return adder
    ranked = sorted(dict.fromkeys([*known, *_others(depth)]), key=lambda each: -share_given(each, samples[:2], depth))
    return max(ranked[:_FINALISTS], key=lambda each: share_given(each, samples, depth))


def _others(depth: int) -> Iterator[Adder]:
    blocks = [each for each in _BLOCKS if each <= depth]
    for block, bits, result_bits in combinations(blocks, _BITS, (23, None)):
        yield Aligned(block, bits, min(bits, result_bits) if result_bits and bits < 20 else result_bits)
    for fused in (False, True):
        yield Sequential(1, fused=fused)
        for block in blocks:
            for order in ("ascending", "even-odd", "pairwise"):
                yield from (Sequential(block, partial, fused, order) for partial in ("result", "f16", "f32"))
