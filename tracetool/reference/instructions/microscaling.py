"""SPV_EXT_ocp_microscaling_types: fp4, fp6, e8m0 and mxint8, each held as its bits in a byte."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracetool.errors import UnsupportedError
from tracetool.reference.instructions.conversions import convert_float
from tracetool.reference.instructions.table import each_component, instruction
from tracetool.reference.lanes import Array
from tracetool.reference.machine import Machine
from tracetool.reference.program import MICROSCALED, Step
from tracetool.reference.values import RAW, Value, raw, tainted, worst
from tracetool.spirv import types


def _scalar(type: types.Type) -> types.Scalar:
    item = type.item if isinstance(type, types.Sequential) else type
    if not isinstance(item, types.Scalar):
        raise UnsupportedError(f"the reference cannot convert between %{type.id} and a microscaling type")
    return item


@instruction(MICROSCALED + "OpFConvert")
def _convert(machine: Machine, step: Step) -> Any:
    [operand] = step.operands
    encoding = _scalar(machine.types.type_of(operand)).encoding
    if not encoding or _scalar(step.type).encoding:
        raise UnsupportedError(f"{step.site} converts to a microscaling type, which Vulkan does not allow")
    table = np.array(encoding.numbers, np.float32)
    # Vulkan lets a device flush any denormal operand. DenormPreserve is only for IEEE 754's types.
    flushed = np.where(np.abs(table) < encoding.least_normal, 0, table)

    def decoded(machine: Machine, step: Step, bits: Value) -> Value:
        number = Value(table.take(bits.data, mode="wrap"))
        if machine.bounds and encoding.least_normal:
            other = flushed.take(bits.data, mode="wrap")
            number = Value(number.data, np.minimum(number.data, other), np.maximum(number.data, other))
        number = tainted(number, machine.unpredictable(step, bits, "bits"))
        if encoding.undefined is not None:
            what = f"converts the {encoding.name} {encoding.undefined:#x}, which has no meaning"
            number = machine.mark(step, number, bits.data == encoding.undefined, what)
        return convert_float(machine, step, number, step.dtype)

    return each_component(decoded, machine, step, [machine[operand]])


@instruction(MICROSCALED + "OpBitcast")
def _bitcast(machine: Machine, step: Step) -> Any:
    given = machine[step.instruction.operand]
    parts: Sequence[Value] = given if isinstance(given, tuple) else [given]
    have, want = _scalar(machine.types.type_of(step.instruction.operand)).bits, _scalar(step.type).bits
    results = []
    for start in range(0, have * len(parts), want):
        bits: Array = np.zeros((), np.uint64)
        codes = None
        for index in range(start // have, (start + want - 1) // have + 1):
            wide, shift = raw(parts[index].data).astype(np.uint64), index * have - start
            bits = bits | (wide << np.uint64(shift) if shift >= 0 else wide >> np.uint64(-shift))
            codes = worst(codes, machine.unpredictable(step, parts[index], "bits"))
        data = (bits & np.uint64((1 << want) - 1)).astype(RAW[step.dtype.itemsize]).view(step.dtype)
        results.append(tainted(Value(data), codes))
    return tuple(results) if isinstance(step.type, types.Sequential) else results[0]


@instruction("OpBitcastExtractEXT")
def _extract(machine: Machine, step: Step) -> Any:
    have, want = _scalar(machine.types.type_of(step.instruction.base)).bits, _scalar(step.type).bits

    def field(machine: Machine, step: Step, base: Value, offset: Value) -> Value:
        shifted = raw(base.data).astype(np.uint64) >> np.minimum(offset.data, have - want).astype(np.uint64)
        data = (shifted & np.uint64((1 << want) - 1)).astype(RAW[step.dtype.itemsize]).view(step.dtype)
        codes = worst(machine.unpredictable(step, base, "bits"), machine.unpredictable(step, offset, "an offset"))
        return machine.mark(step, tainted(Value(data), codes), offset.data > have - want, "takes bits past the end")

    return each_component(field, machine, step, machine.operands(step))
