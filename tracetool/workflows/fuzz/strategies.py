"""Hypothesis strategies for the programs that a device can run. The simplest choice comes first throughout."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar, get_args

from hypothesis import strategies as st

from tracetool.spirv.interface import MatrixProduct, MatrixType
from tracetool.workflows.fuzz.programs import (
    Access,
    Binary,
    Choice,
    Expression,
    Fill,
    Load,
    MatrixProgram,
    MultiplyAdd,
    NetworkProgram,
    Place,
    Program,
    TensorProgram,
    Unary,
    Values,
)
from tracetool.workflows.suite.networks import Network, layouts_for
from tracetool.workflows.suite.target import SMALL_FLOATS, Target, matrices_of
from tracetool.workflows.suite.tensors import Clamp, Slice, Tensor, View
from tracetool.workflows.suite.windows import alignment

T = TypeVar("T")

MAX_DEPTH = 3
_POINTEE_SIZES = {"words": 4, "vectors": 16}
_SEEDS = st.integers(0, 255)


def programs(target: Target) -> st.SearchStrategy[Program]:
    """The target must have matrices or vectors."""
    kinds: list[Any] = [_matrix_programs] * 4 * bool(target.products)
    kinds += [_tensor_programs] * any(step.scope == "workgroup" for step in target.flexible)
    kinds += [_network_programs] * bool(target.vectors)
    return st.sampled_from(kinds).flatmap(lambda kind: kind(target))


def _pick(draw: st.DrawFn, options: Sequence[T]) -> T:
    return options[draw(st.integers(0, len(options) - 1))]


@st.composite
def _matrix_programs(draw: st.DrawFn, target: Target) -> MatrixProgram:
    steps = [step for step in target.flexible if step.scope == "subgroup"]
    m, n, k = _pick(draw, [(1, 1, 1)] * 4 + [(2, 1, 1), (1, 2, 1), (1, 1, 2), (2, 2, 2), (3, 1, 2)] * bool(steps))
    if (m, n, k) != (1, 1, 1):
        target = replace(target, products=tuple(replace(p, m=m * p.m, n=n * p.n, k=k * p.k) for p in steps))
    # Unlike a list of least size 1, this lets the shrinker drop the first result and keep the second.
    kept = _pick(draw, [slice(0, 1), slice(1, 2), slice(0, 2)])
    results = [draw(_results(target)) for _ in range(kept.stop)][kept]
    return MatrixProgram(target.lanes, draw(st.integers(1, 3)), draw(st.integers(1, 3)), tuple(results))


@st.composite
def _results(draw: st.DrawFn, target: Target) -> tuple[Expression, Access]:
    sums = [matrix for matrix in target.matrices if matrix.use == "accumulator"]
    matrix = _pick(draw, [*sums, *sums, *target.matrices])
    return draw(_expressions(target, matrix, 0)), draw(_accesses(matrix, False))


@st.composite
def _accesses(draw: st.DrawFn, matrix: MatrixType, is_load: bool) -> Access:
    place, column_major = _pick(draw, get_args(Place)), draw(st.booleans())
    if alignment(matrix, column_major) * matrix.type.size % _POINTEE_SIZES.get(place, 1):
        place = "buffer"
    offset, padding, repeats = draw(st.integers(0, 3)), draw(st.integers(0, 3)), draw(st.integers(0, 7)) == 7
    return Access(place, column_major, offset, padding, is_load and repeats)


@st.composite
def _expressions(draw: st.DrawFn, target: Target, matrix: MatrixType, depth: int) -> Expression:
    def inner(of: MatrixType = matrix) -> Expression:
        return draw(_expressions(target, of, depth + 1))

    def load(of: MatrixType, values: Any) -> Load:
        return Load(of, draw(_accesses(of, True)), values, draw(_SEEDS))

    products = [each for each in target.products if each.c == each.result and matrices_of(each)[3] == matrix]
    sources = _sources(target, matrix)
    # Even a leaf draws its kind, so that the shrinker can put an operand in the place of its operation.
    kind = _pick(draw, _KINDS if depth < MAX_DEPTH else _KINDS[:1])
    is_possible = {"multiply-add": bool(products), "convert": bool(sources), "choice": True, "load": True}.get(
        kind, matrix.type not in SMALL_FLOATS
    )
    if kind in _MATRIX2_KINDS:
        is_possible &= bool(target.flexible) and matrix.use == "accumulator" and matrix.type.kind == "float"
    if kind == "load" or not is_possible:
        # Special values make much of a result unpredictable, so they are the rarest.
        return load(matrix, _pick(draw, [*get_args(Values)[:2] * 3, *get_args(Values)[2:]]))
    if kind == "fill":
        return Fill(matrix, draw(st.integers(0, 9)))
    if kind == "choice":
        return Choice(matrix, inner(), inner())
    if kind == "multiply-add":
        return _multiply_add(_pick(draw, products), inner, draw(st.integers(1, 3)))
    if kind == "convert":
        source = _pick(draw, sources)
        is_partial = source.type.kind == "float" and matrix.type.kind != "float"
        return Unary(matrix, "convert", load(source, matrix.type) if is_partial else inner(source))
    if kind in ("+", "-", "*", "/"):
        is_partial = kind == "/" and matrix.type.kind != "float"
        return Binary(matrix, kind, inner(), load(matrix, "divisors") if is_partial else inner())
    return Unary(matrix, kind, inner())


def _multiply_add(product: MatrixProduct, inner: Any, turns: int) -> MultiplyAdd:
    a, b, c, _ = matrices_of(product)
    return MultiplyAdd(c, product, inner(a), inner(b), inner(c), turns)


def _sources(target: Target, matrix: MatrixType) -> list[MatrixType]:
    """What can be converted to the matrix. With cooperative matrix 2, an accumulator can change its use."""
    uses = {matrix.use, "accumulator"} if target.flexible else {matrix.use}
    same_shape = [each for each in target.matrices if (each.rows, each.columns) == (matrix.rows, matrix.columns)]
    return [each for each in same_shape if each.use in uses and each != matrix]


_MATRIX2_KINDS = ("per-element", "reduce-rows", "reduce-columns")
_KINDS: tuple[Any, ...] = (
    *("load", "fill", "negate", "scale", "elements", "+", "-", "*", "/", "choice"),
    *("convert",) * 3,
    *("multiply-add",) * 5,
    *_MATRIX2_KINDS,
)


@st.composite
def _tensor_programs(draw: st.DrawFn, target: Target) -> TensorProgram:
    steps = [each for step in target.flexible if step.scope == "workgroup" for each in matrices_of(step)]
    matrix = _pick(draw, [*target.matrices, *dict.fromkeys(steps)])
    if matrix.scope == "workgroup":
        matrix = replace(matrix, rows=matrix.rows * draw(st.integers(1, 2)))
    clamp, view = _pick(draw, get_args(Clamp)), _pick(draw, get_args(View))
    # Without clamping, the whole slice must lie inside. Mirroring needs two elements.
    least = max(matrix.rows, matrix.columns) if clamp == "undefined" else 2
    height, width = least + draw(st.integers(0, 63)), least + draw(st.integers(0, 63))
    tensor = Tensor(height, width, width + draw(st.integers(0, 7)), clamp, view)
    slices = draw(st.lists(_slices(matrix, tensor), min_size=1, max_size=4))
    return TensorProgram(target.lanes, matrix, tensor, tuple(slices), draw(_SEEDS))


@st.composite
def _slices(draw: st.DrawFn, matrix: MatrixType, tensor: Tensor) -> Slice:
    def axis(full: int, size: int) -> tuple[int, int, int]:
        span = draw(st.integers(1, full)) if tensor.view == "clipped" else full
        reach = 0 if tensor.clamp == "undefined" else full + 2
        return draw(st.integers(-reach, size - span + reach)), span, draw(st.integers(0, full - span))

    rows, columns = (matrix.columns, matrix.rows) if tensor.view == "transposed" else (matrix.rows, matrix.columns)
    (row, height, clip_row), (column, width, clip_column) = axis(rows, tensor.height), axis(columns, tensor.width)
    return Slice(row, column, height, width, clip_row, clip_column)


@st.composite
def _network_programs(draw: st.DrawFn, target: Target) -> NetworkProgram:
    product = _pick(draw, target.vectors)
    layout, transposed = _pick(draw, layouts_for(product))
    inputs, outputs, invocations = draw(st.integers(1, 40)), draw(st.integers(1, 64)), draw(st.integers(1, 70))
    network = Network(product, inputs, outputs, invocations, layout, transposed, draw(st.integers(0, 2)))
    return NetworkProgram(network, draw(_SEEDS))
