"""Counts the arithmetic in a dispatch's matrix products, as the reference executes them."""

import random
from math import prod
from typing import NamedTuple

import numpy as np

from tracetool.reference import SCOPE_AXES, Batch, Cooperation, Observer, Settings, evaluate
from tracetool.spirv.specialize import Specialized
from tracetool.spirv.types import CooperativeMatrix
from tracetool.spirv.usage import PRODUCTS
from tracetool.trace.model import Dispatch

SAMPLED_GROUPS = 32
_SECONDS = 10.0


class FlopCount(NamedTuple):
    operations: int
    """Two for each product of elements: the multiplication and the addition."""
    estimated: bool
    """It was counted in a sample of the workgroups."""


class _Counter(Observer):
    def __init__(self, values: Specialized) -> None:
        self._values = values
        self._shape: tuple[int, ...] = ()
        self.operations = 0

    def begin(self, batch: Batch) -> None:
        self._shape = batch.shape

    def cooperation(self, cooperation: Cooperation) -> None:
        instruction = cooperation.site.instruction
        if instruction.op in PRODUCTS:
            a, b = (self._values.type_of(operand) for operand in (instruction.a, instruction.b))
            assert isinstance(a, CooperativeMatrix) and isinstance(b, CooperativeMatrix)
            scopes = np.broadcast_to(cooperation.active, self._shape).any(axis=SCOPE_AXES[cooperation.scope])
            self.operations += 2 * a.rows * a.columns * b.columns * int(np.count_nonzero(scopes))


def count_flops(dispatch: Dispatch, subgroup_size: int) -> FlopCount | None:
    """None if the dispatch has no matrix products, or the reference cannot run it soon enough."""
    kernel, reflection, total = dispatch.kernel, dispatch.reflection, prod(dispatch.groups)
    if not (kernel and reflection and reflection.products and total):
        return None
    chosen = sorted(random.Random(0).sample(range(total), min(total, SAMPLED_GROUPS)))
    ids = np.transpose(np.unravel_index(chosen, dispatch.groups)) + dispatch.base_group
    counter = _Counter(Specialized(kernel.shader.module, dict(kernel.specialization)))
    settings = Settings(
        subgroup_size=kernel.subgroup_size or subgroup_size,
        groups=[(x, y, z) for x, y, z in ids.tolist()],
        timeout=_SECONDS,
        bounds=False,
        observers=(counter,),
    )
    if evaluate(dispatch, settings).status != "ok":
        return None
    return FlopCount(counter.operations * total // len(chosen), len(chosen) < total)
