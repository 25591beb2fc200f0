"""Hypothesis strategies for the programs that a device can run. The simplest choice comes first throughout."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar, get_args

from hypothesis import strategies as st

from tracetool.spirv.reflection_model import MatrixType
from tracetool.workflows.fuzz import syntax_tree as tree
from tracetool.workflows.suite.device_profile import SMALL_FLOATS, DeviceProfile, matrices_of
from tracetool.workflows.suite.networks import Network, layouts_for
from tracetool.workflows.suite.tensor_layouts import Clamp, Slice, Tensor, View
from tracetool.workflows.suite.tile_windows import alignment

T = TypeVar("T")

MAX_DEPTH = 3
_POINTEE_SIZES = {"words": 4, "vectors": 16}
_FLEXIBLE_MULTIPLES = [(2, 1, 1), (1, 2, 1), (1, 1, 2), (2, 2, 2), (3, 1, 2)]
_UNEVEN_BARRIERS = [0] * 10 + [1, 8]
_SEEDS = st.integers(0, 255)


def programs(profile: DeviceProfile) -> st.SearchStrategy[tree.Program]:
    """The strategy for any program. The profile must have matrices or vectors."""
    kinds: list[Any] = [_matrix_programs] * 4 if profile.products else []
    if any(step.scope == "workgroup" for step in profile.flexible):
        kinds.append(_tensor_programs)
    if profile.vectors:
        kinds.append(_network_programs)
    return st.sampled_from(kinds).flatmap(lambda kind: kind(profile))


def _pick(draw: st.DrawFn, options: Sequence[T]) -> T:
    return options[draw(st.integers(0, len(options) - 1))]


@st.composite
def _matrix_programs(draw: st.DrawFn, profile: DeviceProfile) -> tree.MatrixProgram:
    steps = [step for step in profile.flexible if step.scope == "subgroup"]
    m, n, k = _pick(draw, [(1, 1, 1)] * 4 + (_FLEXIBLE_MULTIPLES if steps else []))
    if (m, n, k) != (1, 1, 1):
        profile = replace(profile, products=tuple(replace(p, m=m * p.m, n=n * p.n, k=k * p.k) for p in steps))
    # Unlike a list of least size 1, this lets the shrinker drop the first result and keep the second.
    kept = _pick(draw, [slice(0, 1), slice(1, 2), slice(0, 2)])
    results = [draw(_results(profile)) for _ in range(kept.stop)][kept]
    subgroups, groups = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    return tree.MatrixProgram(profile.lanes, subgroups, groups, tuple(results), _pick(draw, _UNEVEN_BARRIERS))


@st.composite
def _results(draw: st.DrawFn, profile: DeviceProfile) -> tuple[tree.Expression, tree.Access]:
    sums = [matrix for matrix in profile.matrices if matrix.use == "accumulator"]
    matrix = _pick(draw, [*sums, *sums, *profile.matrices])
    return draw(_expressions(profile, matrix, 0)), draw(_accesses(matrix, False))


@st.composite
def _accesses(draw: st.DrawFn, matrix: MatrixType, is_load: bool) -> tree.Access:
    place, column_major = _pick(draw, get_args(tree.Place)), draw(st.booleans())
    if alignment(matrix, column_major) * matrix.type.size % _POINTEE_SIZES.get(place, 1):
        place = "buffer"
    offset, padding, repeats = draw(st.integers(0, 3)), draw(st.integers(0, 3)), draw(st.integers(0, 7)) == 7
    return tree.Access(place, column_major, offset, padding, is_load and repeats)


@st.composite
def _expressions(draw: st.DrawFn, profile: DeviceProfile, matrix: MatrixType, depth: int) -> tree.Expression:
    def inner(of: MatrixType = matrix) -> tree.Expression:
        return draw(_expressions(profile, of, depth + 1))

    def load(of: MatrixType, values: Any) -> tree.Load:
        return tree.Load(of, draw(_accesses(of, True)), values, draw(_SEEDS))

    products = [each for each in profile.products if each.c == each.result and matrices_of(each)[3] == matrix]
    sources = _sources(profile, matrix)
    # Even a leaf draws its kind, so that the shrinker can put an operand in the place of its operation.
    kind = _pick(draw, _KINDS if depth < MAX_DEPTH else _KINDS[:1])
    is_possible = {"multiply-add": bool(products), "convert": bool(sources), "choice": True, "load": True}.get(
        kind, matrix.type not in SMALL_FLOATS
    )
    if kind in _MATRIX2_KINDS:
        is_possible &= bool(profile.flexible) and matrix.use == "accumulator" and matrix.type.kind == "float"
    if kind == "load" or not is_possible:
        # Special values make much of a result unpredictable, so they are the rarest.
        return load(matrix, _pick(draw, [*get_args(tree.Values)[:2] * 3, *get_args(tree.Values)[2:]]))
    if kind == "fill":
        return tree.Fill(matrix, draw(st.integers(0, 9)))
    if kind == "choice":
        return tree.Choice(matrix, inner(), inner())
    if kind == "multiply-add":
        product, turns = _pick(draw, products), draw(st.integers(1, 3))
        a, b, c, _ = matrices_of(product)
        return tree.MultiplyAdd(c, product, inner(a), inner(b), inner(c), turns)
    if kind == "convert":
        source = _pick(draw, sources)
        is_partial = source.type.kind == "float" and matrix.type.kind != "float"
        return tree.Unary(matrix, "convert", load(source, matrix.type) if is_partial else inner(source))
    if kind in ("+", "-", "*", "/"):
        is_partial = kind == "/" and matrix.type.kind != "float"
        return tree.Binary(matrix, kind, inner(), load(matrix, "divisors") if is_partial else inner())
    return tree.Unary(matrix, kind, inner())


def _sources(profile: DeviceProfile, matrix: MatrixType) -> list[MatrixType]:
    """What can be converted to the matrix. With cooperative matrix 2, an accumulator can change its use."""
    uses = {matrix.use, "accumulator"} if profile.flexible else {matrix.use}
    same_shape = [each for each in profile.matrices if (each.rows, each.columns) == (matrix.rows, matrix.columns)]
    return [each for each in same_shape if each.use in uses and each != matrix]


_MATRIX2_KINDS = ("per-element", "reduce-rows", "reduce-columns")
_KINDS: tuple[Any, ...] = (
    *("load", "fill", "negate", "scale", "elements", "+", "-", "*", "/", "choice"),
    *("convert",) * 3,
    *("multiply-add",) * 5,
    *_MATRIX2_KINDS,
)


@st.composite
def _tensor_programs(draw: st.DrawFn, profile: DeviceProfile) -> tree.TensorProgram:
    steps = [each for step in profile.flexible if step.scope == "workgroup" for each in matrices_of(step)]
    matrix = _pick(draw, [*profile.matrices, *dict.fromkeys(steps)])
    if matrix.scope == "workgroup":
        matrix = replace(matrix, rows=matrix.rows * draw(st.integers(1, 2)))
    clamp, view = _pick(draw, get_args(Clamp)), _pick(draw, get_args(View))
    # Without clamping, the whole slice must lie inside. Mirroring needs two elements.
    least = max(matrix.rows, matrix.columns) if clamp == "undefined" else 2
    height, width = least + draw(st.integers(0, 63)), least + draw(st.integers(0, 63))
    tensor = Tensor(height, width, width + draw(st.integers(0, 7)), clamp, view)
    slices = draw(st.lists(_slices(matrix, tensor), min_size=1, max_size=4))
    return tree.TensorProgram(profile.lanes, matrix, tensor, tuple(slices), draw(_SEEDS))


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
def _network_programs(draw: st.DrawFn, profile: DeviceProfile) -> tree.NetworkProgram:
    product = _pick(draw, profile.vectors)
    layout, transposed = _pick(draw, layouts_for(product))
    inputs, outputs, invocations = draw(st.integers(1, 40)), draw(st.integers(1, 64)), draw(st.integers(1, 70))
    network = Network(product, inputs, outputs, invocations, layout, transposed, draw(st.integers(0, 2)))
    return tree.NetworkProgram(network, draw(_SEEDS))
