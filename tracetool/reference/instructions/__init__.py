"""The meaning of each instruction. Importing a family adds it to the table."""

from tracetool.reference.instructions import (  # noqa: F401
    access,
    atomics,
    bits,
    composites,
    conversions,
    floats,
    functions,
    geometry,
    integers,
    logic,
    matrices,
    matrices2,
    subgroups,
    tensors,
    training,
    vectors,
)
from tracetool.reference.instructions.table import INSTRUCTIONS

__all__ = ["INSTRUCTIONS"]
