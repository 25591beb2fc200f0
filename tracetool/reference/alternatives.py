"""The value after a choice that correct devices may make differently."""

from typing import Any

import numpy as np

from tracetool.reference.lanes import Array
from tracetool.reference.machine import Machine
from tracetool.reference.pointers import MemoryPointer
from tracetool.reference.program import Step, part_types
from tracetool.reference.values import UNWRITTEN, Value, codes_of, raw, tainted, worst
from tracetool.spirv import types


def either(machine: Machine, step: Step, codes: Array, taken: Any, other: Any, type: types.Type) -> Any:
    """`taken`, which may be `other` in the lanes that have a code.

    Floats whose ranges meet, as in max or ReLU, give the range of both. Anything else that differs is unpredictable.
    """
    if taken is other:
        return taken
    if isinstance(taken, MemoryPointer):
        return MemoryPointer(taken.window, taken.offset, taken.type, worst(codes, taken.unknown))
    if isinstance(taken, tuple):
        parts = zip(taken, other, part_types(type), strict=True)
        return tuple(either(machine, step, codes, *part) for part in parts)
    if not isinstance(taken, Value):
        machine.taint_branch(step, codes, "a branch")
        return taken
    if isinstance(type, types.CooperativeMatrix):
        codes = machine.by_element(codes, type)

    (low, high), (other_low, other_high) = taken.ends(), other.ends()
    same = (raw(low) == raw(other_low)) & (raw(high) == raw(other_high)) & (raw(taken.data) == raw(other.data))
    if taken.kinds is not None or other.kinds is not None:
        same = same & (low == high)
    elif taken.data.dtype.kind == "f" and machine.bounds:
        rounding = [code for code, origin in machine.run.origins.items() if origin.kind == "rounding"]
        meet = np.isin(codes, rounding) & (low <= other_high) & (other_low <= high)
        low, high = np.where(meet, np.minimum(low, other_low), low), np.where(meet, np.maximum(high, other_high), high)
        taken, same = Value(taken.data, low, high, taken.undefined, factorization=taken.factorization), same | meet
    if (theirs := codes_of([other])) is not None:
        ours = codes_of([taken])
        same = same & ((theirs == 0) | (False if ours is None else ours != 0))
    if (ours := codes_of([taken])) is not None:
        same = same | (ours == UNWRITTEN)
    changed = codes * ~same
    return tainted(taken, changed) if changed.any() else taken
