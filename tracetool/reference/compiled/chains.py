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
from tracetool.reference.compiled.vector_code import WIDTH, DType, Function
from tracetool.reference.lanes import AXES, Array, common_shape, spread_to
from tracetool.trace.data import for_each

_PRODUCTS_FOR_A_THREAD = 1 << 22
"""About half a millisecond of work."""
_TOGETHER = 1 << 13
"""Elements of results."""
Factors = tuple[Sequence[Array], Sequence[Array]]
"""Some left matrices, and as many right ones, in `panels`. The first of each are multiplied, and so on."""


@lru_cache(maxsize=64)
def panel_width(columns: int, dtype: DType) -> int:
    """The elements of a vector, or 0 if the rows are no whole number of them."""
    return next((each for each in (WIDTH * 8 // dtype.itemsize, WIDTH) if columns % each == 0), 0)


def panels(matrices: Array, width: int) -> Array:
    """A view with so many columns at a time, row after row."""
    return matrices.reshape(*matrices.shape[:-1], -1, width).swapaxes(-2, -3)


def from_panels(matrices: Array) -> Array:
    return matrices.swapaxes(-2, -3).reshape(*matrices.shape[:AXES], matrices.shape[-2], -1)


def run_chain(graph: Graph, state: Sequence[Array], steps: Sequence[Sequence[Factors]]) -> list[Array] | None:
    """The state after the last step, or None if the graph forbids that.

    The graph's inputs are the state and then the step's products, each summed over its factors. Its outputs are the
    next state. All steps have factors of the same number and shapes, and all arrays have one type.
    """
    lefts, rights = steps[0][0]
    (rows, depth), (vectors, _, width), dtype = lefts[0].shape[AXES:], rights[0].shape[AXES:], lefts[0].dtype
    columns = vectors * width
    lanes = common_shape(tuple(each.shape[:AXES] for each in (*state, lefts[0], rights[0])))
    shape = (*lanes, rows, columns)
    before = [np.ascontiguousarray(spread_to(each, shape)) for each in state]
    after = [np.empty(shape, dtype) for _ in state]
    factors = [np.ascontiguousarray(each) for step in steps for pair in step for side in pair for each in side]
    table = np.array([id(each) for each in factors])
    places = _places(lefts[0].shape, rights[0].shape, lanes)
    kernel = _kernel(graph, len(lefts), dtype, depth, columns, width, *_tile(rows, vectors, width * dtype.itemsize))
    words = [rows, len(steps), len(steps[0]), *map(id, (places, table, *before, *after))]
    share = -(-_PRODUCTS_FOR_A_THREAD // (rows * columns * depth * len(steps) * len(steps[0])))
    if os.environ.get("OPENBLAS_NUM_THREADS") == "1":  # As in a pool's processes, which fill the cores themselves.
        share = len(places)
    firsts = range(0, len(places), share)
    return None if any(for_each(firsts, lambda n: kernel([n, min(share, len(places) - n), *words]))) else after


@lru_cache(maxsize=64)
def _places(left: Shape, right: Shape, lanes: Shape) -> Array:
    """For each matrix of the result: where its two factors start, and its number.

    Those that share a matrix of the larger factor come together, so that it passes through the cache once.
    """
    starts = (np.arange(0, math.prod(each), math.prod(each[AXES:])).reshape(each[:AXES]) for each in (left, right))
    places = np.stack([*(np.broadcast_to(each, lanes).ravel() for each in starts), np.arange(math.prod(lanes))], axis=1)
    return np.asarray(places[np.argsort(places[:, int(math.prod(right) > math.prod(left))], kind="stable")])


def _tile(rows: int, vectors: int, vector_size: int) -> tuple[int, int]:
    """The rows of a register tile, and the vectors in each. Three products of it fit the registers."""
    if "avx512f" not in native.features():
        return math.gcd(rows, 128 // vector_size), 1
    length = math.gcd(vectors, 2)
    return math.gcd(rows, 8 // length), length


@lru_cache(maxsize=256)
def _kernel(
    graph: Graph, products: int, dtype: DType, depth: int, columns: int, width: int, height: int, length: int
) -> native.Kernel:
    code, states, size = Function(width), len(graph.outputs), dtype.itemsize
    first, matrices, rows, steps, parts = (code.word(index) for index in range(5))
    places, table, *pointers = (code.array(5 + index) for index in range(2 + 2 * states))
    joins_rows = columns == width < 64 // size and height % 2 == 0 and "avx512f" in native.features()
    cells, type = list(product(range(height), range(length))), code.vector(dtype)

    def place(*terms: tuple[int | str, int | str]) -> str:
        """A sum of products."""
        total = "0"
        for a, b in terms:
            total = code.let(f"add i64 {total}, {code.let(f'mul i64 {a}, {b}')}")
        return total

    def add_products(sums: list[str], factors: str, left: str, right: str) -> None:
        starts = [code.array(place((factors, 2 * products), (n, 1)), table) for n in range(2 * products)]
        a_tiles = [code.at(each, left, size) for each in starts[:products]]
        b_tiles = [code.at(each, right, size) for each in starts[products:]]
        with code.loop(depth, carried=sums, type=type) as k:
            for which, (a_tile, b_tile) in enumerate(zip(a_tiles, b_tiles, strict=True)):
                a_row, b_row = code.at(a_tile, k, size), code.at(b_tile, k, size * width)
                b = [code.load(code.at(b_row, x * width * depth, size), dtype) for x in range(length)]
                a = [code.load(code.at(a_row, y * depth, size), dtype, splat=True) for y in range(height)]
                for at, (y, x) in enumerate(cells, which * len(cells)):
                    sums[at] = code.intrinsic("fma", dtype, (a[y], b[x], sums[at]))

    def apply_graph(sums: list[str], sources: list[str], corner: str) -> None:
        forbidden, chosen = [], cells
        if joins_rows:  # Rows of half a register, which lie side by side.
            order = f"<{2 * width} x i32> <{', '.join(f'i32 {n}' for n in range(2 * width))}>"
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums = [code.let(f"shufflevector {type} {a}, {type} {b}, {order}") for a, b in pairs]
            code.width, chosen = 2 * width, cells[::2]
        for cell, (y, x) in enumerate(chosen):
            at = place((corner, 1), (y, columns), (x, width))
            given = [code.load(code.at(each, at, size), dtype) for each in sources] + sums[cell :: len(chosen)]
            values = {index: given[node.number] for index, node in enumerate(graph.nodes) if node.operation == "input"}
            code.compute(graph, values)
            forbidden += [values[index] for index in graph.forbidden]
            for index, pointer in zip(graph.outputs, pointers[states:], strict=True):
                code.store(code.at(pointer, at, size), values[index], dtype)
        code.return_if_any(forbidden, FORBIDDEN)

    def add_step(counter: str, step: str) -> None:
        left, right, matrix = (code.word(place((first, 3), (counter, 3), (n, 1)), table=places) for n in range(3))
        is_first, both = code.let(f"icmp eq i64 {step}, 0"), zip(pointers[:states], pointers[states:], strict=True)
        sources = [code.let(f"select i1 {is_first}, ptr {a}, ptr {b}") for a, b in both]
        # The right factor's panels stay in the first cache while the rows pass.
        with code.loop(columns, length * width) as column, code.loop(rows, height) as row:
            sums = ["zeroinitializer"] * (products * len(cells))
            with code.loop(parts, carried=sums, type=type) as part:
                tiles = place((left, 1), (row, depth)), place((right, 1), (column, depth))
                add_products(sums, place((step, parts), (part, 1)), *tiles)
            apply_graph(sums, sources, place((place((matrix, rows), (row, 1)), columns), (column, 1)))

    # Small matrices take each step together, so that their factors are read in long runs.
    together = -(-_TOGETHER // columns**2)
    with code.loop(matrices, together) as start, code.loop(steps) as step:
        rest = code.let(f"sub i64 {matrices}, {start}")
        count = code.let(f"select i1 {code.let(f'icmp slt i64 {rest}, {together}')}, i64 {rest}, i64 {together}")
        with code.loop(count) as counter:
            add_step(place((start, 1), (counter, 1)), step)
    code.do("ret i64 0")
    return native.compiled(code.text)
