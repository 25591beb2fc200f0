"""Runs a graph over arrays that broadcast against each other, in one compiled loop."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import numpy as np

from tracetool.reference.compiled import native
from tracetool.reference.compiled.tracing import Graph
from tracetool.reference.compiled.vector_code import WIDTH, Function
from tracetool.reference.lanes import Array

Shape = tuple[int, ...]
Reading = Literal["all", "one", "runs", "repeats"]
"""How an input gives WIDTH elements: the next ones, its only one, or some or one from a place that a table has."""
FORBIDDEN = -1


class _Source(NamedTuple):
    reading: Reading
    places: Array = np.zeros(1, np.int32)


class _Plan(NamedTuple):
    kernel: native.Kernel
    tables: list[Array]
    spread: list[int]
    """The inputs that have to be spread out first."""


class Loop:
    """A graph's machine code, for each way in which its inputs have been laid out."""

    def __init__(self, graph: Graph) -> None:
        self.heat = native.Heat(len(graph.nodes))
        self._inputs = graph.inputs
        self._dtypes = [graph.nodes[index].dtype for index in graph.outputs]
        self._kernel = cache(lambda readings: native.compiled(_text(graph, readings)))
        self._plan = lru_cache(maxsize=16)(self._new_plan)

    def run(self, arrays: Sequence[Array], shapes: tuple[Shape, ...], shape: Shape) -> list[Array] | int:
        """The outputs. Or else FORBIDDEN, or the first of WIDTH elements among which a guard fails."""
        kernel, tables, spread = self._plan(shapes, shape)
        inputs = [arrays[number] for number in self._inputs]
        for index in spread:
            inputs[index] = np.broadcast_to(inputs[index], shape)
        inputs = list(map(np.ascontiguousarray, inputs))
        outputs, size = [np.empty(shape, dtype) for dtype in self._dtypes], math.prod(shape)
        stopped = kernel([size, *map(id, inputs + tables + outputs)])
        return outputs if stopped == size else stopped

    def _new_plan(self, shapes: tuple[Shape, ...], shape: Shape) -> _Plan:
        given = [_source(shapes[number], shape) for number in self._inputs]
        sources = [each or _Source("all") for each in given]
        kernel = self._kernel(tuple(each.reading for each in sources))
        return _Plan(kernel, [each.places for each in sources], [n for n, each in enumerate(given) if each is None])


@lru_cache(maxsize=256)
def _source(own: Shape, shape: Shape) -> _Source | None:
    """None if the input has to be spread out first."""
    if math.prod(own) in (1, math.prod(shape)):
        return _Source("one" if math.prod(own) == 1 else "all")
    if math.prod(shape) % WIDTH:
        return None
    places = np.broadcast_to(np.arange(math.prod(own), dtype=np.int32).reshape(own), shape).reshape(-1, WIDTH)
    firsts, steps = places[:, 0].copy(), np.diff(places)
    if (steps == 1).all():
        return _Source("runs", firsts)
    return None if steps.any() else _Source("repeats", firsts)


def _text(graph: Graph, readings: Sequence[Reading]) -> str:
    code, values = Function(), dict[int, str]()
    size = code.word(0)
    last = code.let(f"sub i64 {size}, {WIDTH}")
    inputs = [index for index, node in enumerate(graph.nodes) if node.operation == "input"]
    pointers = [code.array(1 + number) for number in range(2 * len(inputs) + len(graph.outputs))]
    sources = list(zip(inputs, readings, pointers, pointers[len(inputs) :], strict=False))
    for index, reading, pointer, _ in sources:
        if reading == "one":
            values[index] = code.load(pointer, graph.nodes[index].dtype, splat=True)
    code.compute(graph, values)
    with code.loop(size, WIDTH) as counter:
        # The last turn overlaps the one before, if it must.
        start = code.let(f"select i1 {code.let(f'icmp slt i64 {counter}, {last}')}, i64 {counter}, i64 {last}")
        turn = code.let(f"udiv i64 {counter}, {WIDTH}")
        for index, reading, pointer, table in sources:
            if reading != "one":
                dtype, place = graph.nodes[index].dtype, start
                if reading != "all":
                    place = code.let(f"zext i32 {code.let(f'load i32, ptr {code.at(table, turn, 4)}')} to i64")
                values[index] = code.load(code.at(pointer, place, dtype.itemsize), dtype, splat=reading == "repeats")
        code.compute(graph, values)
        for index, pointer in zip(graph.outputs, pointers[2 * len(inputs) :], strict=True):
            dtype = graph.nodes[index].dtype
            code.store(code.at(pointer, start, dtype.itemsize), values[index], dtype)
        code.return_if_any([values[index] for index in graph.guards], start)
        code.return_if_any([values[index] for index in graph.forbidden], FORBIDDEN)
    code.do(f"ret i64 {size}")
    return code.text
