"""SPV_VALVE_mixed_float_dot_product. Its order and precision are the device's choice, as a matrix product's are."""

from dataclasses import replace

from tracetool.reference.fused_steps import fused_step
from tracetool.reference.instructions.table import instruction
from tracetool.reference.intervals import Interval, total
from tracetool.reference.machine import Machine
from tracetool.reference.program import Step
from tracetool.reference.values import Value
from tracetool.spirv.usage import MIXED_DOTS


@fused_step
def _dot_and_add(machine: Machine, step: Step, x: tuple[Value, ...], y: tuple[Value, ...], start: Value) -> Value:
    # No float control binds these instructions.
    rules = replace(machine.rules(step, step.dtype), mode=None, precise=False, keeps_denormals=False)
    terms = [Interval.of(a, rules) * Interval.of(b, rules) for a, b in zip(x, y, strict=True)]
    terms.append(Interval.of(start, rules))
    result = total(terms)
    if machine.bounds and not machine.run.settings.hardware.exact_whole_numbers:
        # RDNA3 builds its matrix products of these, and they are slightly off even for whole numbers.
        size = sum(each.magnitude for each in terms)
        result = result.within(result.center, result.low, result.high, size * rules.format.epsilon)
    return machine.float_result(step, result, (*x, *y, start))


@instruction(*MIXED_DOTS)
def _mixed_dot(machine: Machine, step: Step) -> Value:
    return _dot_and_add(machine, step, *machine.operands(step))
