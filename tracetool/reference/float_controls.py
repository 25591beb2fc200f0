"""What a shader's execution modes and decorations demand of a float instruction.

Any operand or result may be flushed to zero, except where DenormPreserve applies and from fp8 to f16. So may a copy
that is no smaller than the least nonzero float that the shader compared, since a selection may have become min or max.
For the same reason a copy may lose the sign of a zero, unless SignedZeroInfNanPreserve is declared.
"""

import operator
from functools import reduce
from typing import cast

import numpy as np

from tracetool.reference.intervals import HALF, Mode, Rules, format_of
from tracetool.reference.program import Program, Step, dtype_of
from tracetool.reference.values import DType
from tracetool.spirv import grammar

# The instructions that Vulkan holds to DenormPreserve.
_KEEP_DENORMALS = frozenset(
    [
        *("OpFConvert", "OpFNegate", "OpFAdd", "OpFSub", "OpFMul", "OpOuterProduct", "OpDot"),
        *("OpVectorTimesScalar", "OpMatrixTimesScalar", "OpVectorTimesMatrix", "OpMatrixTimesVector"),
        *("OpMatrixTimesMatrix", "OpGroupNonUniformAllEqual", "OpGroupNonUniformFMin", "OpGroupNonUniformFMax"),
        *(name for name in grammar.BY_NAME if name.startswith(("OpFOrd", "OpFUnord"))),
        *("FAbs", "FSign", "Radians", "Degrees", "FMin", "FMax", "FClamp", "FMix", "Fma", "NMin", "NMax", "NClamp"),
        *("PackHalf2x16", "UnpackHalf2x16"),
    ]
)
_FLUSH_DENORMALS = _KEEP_DENORMALS - {"FSign", "PackHalf2x16"} | {"OpFDiv"}
"""The correctly rounded ones among those that it holds to DenormFlushToZero."""
_REARRANGING = frozenset(["AllowContract", "AllowReassoc", "AllowTransform", "Fast"])
_ASSUMING = frozenset(["NotNaN", "NotInf", "Fast"])


def rules_of(program: Program, step: Step, dtype: DType, bounds: bool) -> Rules:
    if "RelaxedPrecision" in step.decorations and dtype.itemsize == 4:
        return Rules(HALF, bounds)
    mode: Mode | None = None
    if words := step.decorations.get("FPRoundingMode"):
        mode = cast(Mode, grammar.name_of("FPRoundingMode", *words))
    elif _declares(program, "RoundingModeRTE", dtype):
        mode = "RTE"
    elif _declares(program, "RoundingModeRTZ", dtype):
        mode = "RTZ"
    flags = _fast_math(program, step, dtype)
    return Rules(
        format_of(dtype),
        bounds,
        mode,
        precise=not flags & _REARRANGING,
        keeps_denormals=step.name in _KEEP_DENORMALS and _declares(program, "DenormPreserve", dtype),
        flushes_denormals=step.name in _FLUSH_DENORMALS and _declares(program, "DenormFlushToZero", dtype),
        keeps_specials=not flags & _ASSUMING,
    )


def _fast_math(program: Program, step: Step, dtype: DType) -> frozenset[str]:
    """The flags that SPV_KHR_float_controls2 states, or else those that Vulkan infers."""
    if words := step.decorations.get("FPFastMathMode"):
        return frozenset(grammar.flags_of("FPFastMathMode", *words))
    if defaults := program.entry.modes.get("FPFastMathDefault"):
        # A conversion has the flags of both of its types, so it gets those of all.
        masks = {dtype_of(program.types.type(type)): program.types.integer(mask) for type, mask in defaults}
        mask = reduce(operator.or_, masks.values()) if step.name == "OpFConvert" else masks.get(dtype, 0)
        return frozenset(grammar.flags_of("FPFastMathMode", mask))
    flags = frozenset[str]() if "NoContraction" in step.decorations else _REARRANGING - {"Fast"}
    return flags if _declares(program, "SignedZeroInfNanPreserve", dtype) else flags | {"NotNaN", "NotInf"}


def _declares(program: Program, mode: str, dtype: DType) -> bool:
    """Whether the entry point has this float control for the type. None applies to bf16 or fp8."""
    return (8 * dtype.itemsize,) in program.entry.modes.get(mode, ()) and dtype in (np.float16, np.float32, np.float64)
