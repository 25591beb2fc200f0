"""False alarms on correct recordings, and faults seeded into them, beside `allclose`: reference_accuracy.py TRACE..."""

import argparse
from collections import Counter, defaultdict
from contextlib import contextmanager

import numpy as np

from tracetool import CompareOptions, compare, open_trace
from tracetool.devices.base import Execution
from tracetool.reference import Settings, Value, evaluate
from tracetool.reference.instructions import INSTRUCTIONS
from tracetool.trace.data import InMemory
from tracetool.verdict.judge import judge
from tracetool.verdict.shape_inference import grid_of
from tracetool.verdict.views import as_numbers

AGAINST_REFERENCE = CompareOptions("reference")
PRODUCT = "OpCooperativeMatrixMulAddKHR"


def allclose(view, expected, actual):
    a, b = (as_numbers(bits, view.type) for bits in (actual, expected))
    return np.allclose(a, b, rtol=1e-3, atol=1e-5, equal_nan=True) if view.type.kind == "float" else (a == b).all()


@contextmanager
def products_changed(change):
    """`change` is given each multiply-add's number, accumulator and result."""
    original, count = INSTRUCTIONS[PRODUCT], Counter()

    def handler(machine, step):
        count[PRODUCT] += 1
        return change(count[PRODUCT] - 1, machine[step.instruction.c], original(machine, step))

    INSTRUCTIONS[PRODUCT] = handler
    try:
        yield count
    finally:
        INSTRUCTIONS[PRODUCT] = original


def faulty_products(dispatch, view, bits, rng):
    """The real output, plus what a fault in one workgroup's multiply-adds changes."""
    group = tuple(int(base + rng.integers(n)) for base, n in zip(dispatch.base_group, dispatch.groups, strict=True))

    def run(change):
        with products_changed(change) as count:
            outputs = evaluate(dispatch, Settings(groups=[group], bounds=False)).outputs
        return as_numbers(view.bits(outputs[view.memory].read()), view.type), count[PRODUCT]

    clean, steps = run(lambda _, __, result: result)
    dropped = rng.integers(max(steps, 1))
    faults = {"a dropped K step": lambda number, before, result: before if number == dropped else result}
    if all(product.result.name == "f32" for product in dispatch.reflection.products):
        faults["f16 accumulation"] = lambda _, __, result: Value(result.data.astype("f2").astype("f4"))
    for name, change in faults.items():
        changed = run(change)[0]
        with np.errstate(invalid="ignore"):
            faulty = (as_numbers(bits, view.type) + (changed - clean)).astype(view.type.dtype).view(bits.dtype)
            yield name, np.where(np.abs(changed - clean) > 0, faulty, bits)


def seeded(dispatch, view, bits, rng):
    before = view.bits(dispatch.memories[view.memory].before.read())
    changed = np.flatnonzero(bits != before)
    if changed.size < 2:
        return
    one, other = rng.choice(changed, 2, replace=False)
    faulty = bits.copy()
    faulty[one] = bits[other]
    yield "one wrong element", faulty

    grid = grid_of(dispatch, view, bits != before)
    row, column = grid.position(one)
    if grid.rows > 1 and grid.holds(row, column):
        rows = [grid.index(each, np.arange(grid.columns)) for each in (row, row - 1 if row else 1)]
        faulty = bits.copy()
        faulty[rows[0]], faulty[rows[1]] = bits[rows[1]], bits[rows[0]]
        yield "swapped rows", faulty

        height, width = grid.tile or (8, 8)
        rows, columns = np.ogrid[:height, :width]
        rows, columns = rows + row // height * height, columns + column // width * width
        tile = grid.index(rows, columns)[grid.holds(rows, columns)]
        faulty = bits.copy()
        faulty[tile] = before[tile]
        yield "a stale tile", faulty
    if dispatch.reflection.products and view.type.kind == "float":
        faulty = bits.copy()
        faulty[changed] = (as_numbers(bits[changed], view.type) * 1.01).astype(view.type.dtype).view(bits.dtype)
        yield "every element 1% too large", faulty
    if dispatch.reflection.products:
        yield from faulty_products(dispatch, view, bits, rng)


def judge_faults(dispatch, examined, rng, tallies):
    compared = next((each for each in examined.views if each.view.buffer), None)
    if compared is None:
        return
    view = compared.view
    for name, bits in seeded(dispatch, view, compared.actual, rng):
        if np.array_equal(as_numbers(bits, view.type), as_numbers(compared.actual, view.type), equal_nan=True):
            continue
        memory = dispatch.recording[view.memory].copy()
        view.bits(memory)[:] = bits
        outputs = dispatch.recording | {view.memory: InMemory(memory)}
        verdict = compare(dispatch, outputs, AGAINST_REFERENCE, examined.evaluation).verdict
        tallies[name].update(["all", verdict] + ["allclose fails"] * (not allclose(view, compared.expected, bits)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+")
    parser.add_argument("--every", type=int, default=1, help="take every Nth dispatch")
    parser.add_argument("--faults", type=int, default=1, help="rounds of faults for each dispatch")
    options = parser.parse_args()
    rng, faults = np.random.default_rng(0), defaultdict(Counter)
    for path in options.traces:
        clean, worst = Counter(), 0.0
        for index, dispatch in list(enumerate(open_trace(path).dispatches))[:: options.every]:
            examined = judge(dispatch, Execution.recorded(dispatch), AGAINST_REFERENCE)
            judged = examined.judgement
            alarm = not all(allclose(each.view, each.expected, each.actual) for each in examined.views)
            clean.update(["all", judged.verdict] + ["allclose fails"] * alarm)
            worst = max([worst, *(each.error.max() for each in examined.views)])
            if judged.verdict not in ("identical", "match"):
                print(f"  dispatch {index}: {judged.verdict}: {judged.reason}", flush=True)
            for _ in range(options.faults):
                judge_faults(dispatch, examined, rng, faults)
        print(f"{path}: {dict(clean)}; the largest error is {worst:.2f} of its bound", flush=True)
    for name, tally in {**faults, "all faults": sum(faults.values(), Counter())}.items():
        print(f"{name}: {dict(tally)}")


if __name__ == "__main__":
    main()
