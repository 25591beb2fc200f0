"""A chain of matrix products with an element-wise graph after each, in one compiled loop nest.

BLAS would write each product to memory for the graph to read. Here a tile of it stays in registers, which matters
where the steps are short: an f16 accumulator's bound is worked out after every 8 or 16 terms.
"""

import math
import os
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from tracetool.reference.compiled import native
from tracetool.reference.compiled.loops import FORBIDDEN, Shape
from tracetool.reference.compiled.tracing import Graph
from tracetool.reference.compiled.vector_code import DOUBLE, WIDTH, Function, vector
from tracetool.reference.lanes import AXES, Array, common_shape, spread_to
from tracetool.trace.data import for_each

_PRODUCTS_FOR_A_THREAD = 1 << 22
"""About half a millisecond of work."""
Factors = tuple[Sequence[Array], Sequence[Array]]
"""Some left matrices of f64, and as many right ones, in `panels`. The first of each are multiplied, and so on.

A matrix of u64 holds two of f32, element by element, which take one instruction together. So does their product.
"""


def panels(matrices: Array) -> Array:
    """A view with WIDTH columns at a time, row after row."""
    return matrices.reshape(*matrices.shape[:-1], -1, WIDTH).swapaxes(-2, -3)


def from_panels(matrices: Array) -> Array:
    return matrices.swapaxes(-2, -3).reshape(*matrices.shape[:AXES], matrices.shape[-2], -1)


def run_chain(graph: Graph, state: Sequence[Array], steps: Sequence[Sequence[Factors]]) -> list[Array] | None:
    """The state after the last step, or None if the graph forbids that.

    The graph's inputs are the state and then the step's products, each summed over its factors. Its outputs are the
    next state. All steps have factors of the same number and shapes.
    """
    lefts, rights = steps[0][0]
    (rows, depth), columns = lefts[0].shape[AXES:], rights[0].shape[AXES] * WIDTH
    lanes = common_shape(tuple(each.shape[:AXES] for each in (*state, lefts[0], rights[0])))
    shape = (*lanes, rows, columns)
    before = [np.ascontiguousarray(spread_to(each, shape)) for each in state]
    after = [np.empty(shape) for _ in state]
    factors = [np.ascontiguousarray(each) for step in steps for pair in step for side in pair for each in side]
    table = np.array([id(each) for each in factors])
    places = _places(lefts[0].shape, rights[0].shape, lanes)
    kernel = _kernel(graph, tuple(each.dtype != DOUBLE for each in lefts), *_tile(rows, columns // WIDTH))
    words = [rows, columns, depth, len(steps), len(steps[0]), *map(id, (places, table, *before, *after))]
    share = -(-_PRODUCTS_FOR_A_THREAD // (rows * columns * depth * len(steps) * len(steps[0])))
    if os.environ.get("OPENBLAS_NUM_THREADS") == "1":  # As in a pool's processes, which fill the cores themselves.
        share = len(places)
    firsts = range(0, len(places), share)
    return None if any(for_each(firsts, lambda n: kernel([n, min(share, len(places) - n), *words]))) else after


@lru_cache(maxsize=64)
def _places(left: Shape, right: Shape, lanes: Shape) -> Array:
    """For each matrix of the result, where its two factors start."""
    starts = (np.arange(0, math.prod(each), math.prod(each[AXES:])).reshape(each[:AXES]) for each in (left, right))
    return np.stack([np.broadcast_to(each, lanes).ravel() for each in starts], axis=1)


def _tile(rows: int, vectors: int) -> tuple[int, int]:
    """Three products of it fit the registers."""
    if "avx512f" not in native.features():
        return math.gcd(rows, 2), 1
    width = math.gcd(vectors, 2)
    return math.gcd(rows, 8 // width), width


@lru_cache(maxsize=256)
def _kernel(graph: Graph, are_pairs: tuple[bool, ...], height: int, width: int) -> native.Kernel:
    code, states, products = Function(), len(graph.outputs), len(are_pairs)
    first, matrices, rows, columns, depth, steps, parts = (code.word(index) for index in range(7))
    places, table, *pointers = (code.array(7 + index) for index in range(2 + 2 * states))
    cells = list(product(range(height), range(width)))

    def place(*terms: tuple[int | str, int | str]) -> str:
        """A sum of products."""
        total = "0"
        for a, b in terms:
            total = code.let(f"add i64 {total}, {code.let(f'mul i64 {a}, {b}')}")
        return total

    def add_products(sums: list[str], factors: str, left: str, right: str) -> None:
        starts = [code.array(place((factors, 2 * products), (n, 1)), table) for n in range(2 * products)]
        a_rows = [[code.at(a, place((left, 1), (n, depth)), 8) for n in range(height)] for a in starts[:products]]
        b_panels = [
            [code.at(b, place((right, 1), (n * WIDTH, depth)), 8) for n in range(width)] for b in starts[products:]
        ]
        with code.loop(depth, carried=sums) as k:
            for which in range(products):
                a = [code.load(code.at(each, k, 8), DOUBLE, splat=True) for each in a_rows[which]]
                b = [code.load(code.at(each, k, 8 * WIDTH), DOUBLE) for each in b_panels[which]]
                for at, (y, x) in enumerate(cells, which * len(cells)):
                    terms = a[y], b[x], sums[at]
                    sums[at] = code.paired_fma(*terms) if are_pairs[which] else code.intrinsic("fma", DOUBLE, terms)

    def apply_graph(sums: list[str], sources: list[str], corner: str) -> None:
        forbidden = []
        for cell, (y, x) in enumerate(cells):
            at = place((corner, 1), (y, columns), (x, WIDTH))
            given = [code.load(code.at(each, at, 8), DOUBLE) for each in sources] + sums[cell :: len(cells)]
            values = {
                index: code.let(f"bitcast {vector(DOUBLE)} {given[node.number]} to {vector(node.dtype)}")
                for index, node in enumerate(graph.nodes)
                if node.operation == "input"
            }
            code.compute(graph, values)
            forbidden += [values[index] for index in graph.forbidden]
            for index, pointer in zip(graph.outputs, pointers[states:], strict=True):
                code.store(code.at(pointer, at, 8), values[index], DOUBLE)
        code.return_if_any(forbidden, FORBIDDEN)

    with code.loop(matrices) as counter, code.loop(columns, width * WIDTH) as column, code.loop(rows, height) as row:
        matrix = place((first, 1), (counter, 1))
        left, right = (code.word(place((matrix, 2), (side, 1)), table=places) for side in range(2))
        left, right = place((left, 1), (row, depth)), place((right, 1), (column, depth))
        corner = place((place((matrix, rows), (row, 1)), columns), (column, 1))
        with code.loop(steps) as step:
            sums, is_first = ["zeroinitializer"] * (products * len(cells)), code.let(f"icmp eq i64 {step}, 0")
            with code.loop(parts, carried=sums) as part:
                add_products(sums, place((step, parts), (part, 1)), left, right)
            both = zip(pointers[:states], pointers[states:], strict=True)
            apply_graph(sums, [code.let(f"select i1 {is_first}, ptr {a}, ptr {b}") for a, b in both], corner)
    code.do("ret i64 0")
    return native.compiled(code.text)
