"""Records an element-wise NumPy computation as a graph, by running it on a sample of its elements.

Python branches on whole arrays follow the sample. Where `any()` is false or `all()` is true, the graph gets a guard,
which holds it to that for every element. The other outcome needs none, so such a test must only be a shortcut: the
long way has to be right for all elements. A test that decides more than that is a `forbid`.

What follows from the types, the constants and the guards so far is worked out while tracing, and needs no node.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tracetool.reference.compiled.magnitudes import Magnitudes, limits_of, of_constant, of_result, power_below
from tracetool.reference.lanes import AXES, Array

TYPES = frozenset(map(np.dtype, "? u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8".split()))  # noqa: SIM905
_BOOL, _HALF, _SINGLE = np.dtype(bool), np.dtype(np.float16), np.dtype(np.float32)

_COMMON = 2.0**-20
"""Numbers below a greater limit, such as the denormals of f16, turn up sooner or later."""
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
_OPERATIONS = {
    "b": {*_BITWISE, "equal", "not_equal"},
    "u": {*_BITWISE, *_COMPARISONS, "add", "subtract", "multiply", "left_shift", "right_shift"},
    "f": {
        *(*_COMPARISONS, "add", "subtract", "multiply", "divide", "negative", "absolute", "copysign", "sqrt"),
        *("minimum", "maximum", "fmin", "floor", "ceil", "trunc", "rint"),
    },
}
_OPERATIONS["i"] = _OPERATIONS["u"]
_ON_BOOLEANS = {
    **dict.fromkeys(("logical_and", "multiply"), "bitwise_and"),
    **dict.fromkeys(("logical_or", "add"), "bitwise_or"),
    "logical_not": "invert",
}
_DERIVED: dict[str, Callable[[Any], Any]] = {
    "positive": lambda x: x,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
}


class UntraceableError(Exception):
    """The computation does something that a graph cannot."""


class Node(NamedTuple):
    operation: str
    """A ufunc's name, or "input", "constant", "cast", "view" or "where"."""
    dtype: np.dtype[Any]
    operands: tuple[int, ...] = ()
    """Earlier nodes."""
    number: int = 0
    """Of an input, or the bits of a constant. 1 where the second operand of a minimum or maximum is never NaN."""


class Graph(NamedTuple):
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    guards: tuple[int, ...]
    """Where one of these is true, the computation would have taken a longer way."""
    forbidden: tuple[int, ...]
    """Where one of these is true, only NumPy can go on."""

    @property
    def inputs(self) -> list[int]:
        """The numbers of those that it uses."""
        return [node.number for node in self.nodes if node.operation == "input"]


class Trace:
    def __init__(self, *, takes_shortcuts: bool = True) -> None:
        self.takes_shortcuts = takes_shortcuts
        self.nodes: list[Node] = []
        self.magnitudes: list[Magnitudes] = []
        self.guards: list[int] = []
        self.forbidden: list[int] = []
        self.origins: dict[int, int] = {}
        """For a cast that changes no number, the node that first had them."""
        self._indices: dict[Node, int] = {}
        self._extremes: dict[tuple[bool, int, np.dtype[Any]], Any] = {}

    def add(self, node: Node, sample: Any) -> "Traced":
        if node.dtype not in TYPES:
            raise UntraceableError(node.dtype)
        if node.operands and all(self.nodes[each].operation == "constant" for each in node.operands):
            return self.operand(sample, node.dtype)
        if (index := self._indices.setdefault(node, len(self.nodes))) == len(self.nodes):
            self.nodes.append(node)
            given = [self.magnitudes[each] for each in node.operands]
            if node.operation == "cast" and self.nodes[node.operands[0]].dtype.kind == "i" and node.dtype.kind == "u":
                given = []
            is_constant = node.operation == "constant"
            self.magnitudes.append(
                of_constant(sample.item()) if is_constant else of_result(node.operation, node.dtype, given)
            )
        return Traced(self, index, np.asarray(sample))

    def keep_extreme(self, numbers: "Traced", limit: float, *, is_least: bool) -> None:
        """One guard serves all magnitudes with the same limit: that of their greatest, or their least but zero."""
        words = np.dtype(f"u{numbers.itemsize}")
        size = numbers.view(words) & np.iinfo(words).max >> 1
        size = size - 1 if is_least else size
        key = (is_least, np.array(limit, numbers.dtype).view(words).item() - is_least, words)
        other = self._extremes.get(key, size)
        self._extremes[key] = np.where(size < other if is_least else size > other, size, other)

    def input(self, number: int, sample: Array) -> "Traced":
        return self.add(Node("input", sample.dtype, number=number), sample)

    def operand(self, value: Any, dtype: np.dtype[Any]) -> "Traced":
        if isinstance(value, Traced):
            return value.astype(dtype)
        constant = np.asarray(value).astype(dtype).reshape(-1)
        if constant.size != 1:
            raise UntraceableError("an array that is no argument")
        return self.add(Node("constant", dtype, number=constant.view(f"u{dtype.itemsize}").item()), constant)

    def graph(self, outputs: Sequence[int]) -> Graph:
        """The graph of these outputs, without the nodes that nothing needs."""
        for (is_least, limit, _), size in self._extremes.items():
            self.guards.append((size < limit if is_least else size > limit).index)
        nodes, needed = self.nodes, {*outputs, *self.guards, *self.forbidden}
        for index in reversed(range(len(nodes))):
            if index in needed:
                needed.update(nodes[index].operands)
        place = {old: new for new, old in enumerate(sorted(needed))}

        def moved(indices: Iterable[int]) -> tuple[int, ...]:
            return tuple(place[index] for index in indices)

        kept = tuple(nodes[index]._replace(operands=moved(nodes[index].operands)) for index in place)
        return Graph(kept, moved(outputs), moved(sorted({*self.guards})), moved(sorted({*self.forbidden})))


class Traced(NDArrayOperatorsMixin):
    """Stands in for an array."""

    __slots__ = ("index", "sample", "trace")
    ndim, shape, size = AXES, (), 1
    RECORD = None

    def __init__(self, trace: Trace, index: int, sample: Array) -> None:
        self.trace, self.index, self.sample = trace, index, sample

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.sample.dtype

    @property
    def itemsize(self) -> int:
        return self.sample.itemsize

    @property
    def node(self) -> Node:
        return self.trace.nodes[self.index]

    @property
    def magnitudes(self) -> Magnitudes:
        return self.trace.magnitudes[self.index]

    @property
    def constant(self) -> Any:
        """The number that all elements are known to be, or None."""
        return self.sample.flat[0] if self.node.operation == "constant" else None

    def astype(self, dtype: Any) -> "Traced":
        dtype, trace = np.dtype(dtype), self.trace
        if dtype == self.dtype:
            return Traced(trace, self.index, self.sample)
        if dtype == _BOOL or (self.dtype.kind == "f" and dtype.kind != "f"):
            raise UntraceableError(f"a cast to {dtype}")
        if dtype not in TYPES:
            raise UntraceableError(dtype)
        source, sample = self.index, self.sample.astype(dtype)
        if self.dtype.kind != "f":
            return trace.add(Node("cast", dtype, (source,)), sample)
        if trace.nodes[origin := trace.origins.get(source, source)].dtype == dtype:
            return Traced(trace, origin, sample)
        if self.node.operation == "input":
            are_at_most(self, limits_of(self.dtype).most)
        is_exact = dtype.itemsize > self.itemsize or self.magnitudes.fit(dtype)
        if is_exact and dtype.itemsize * 4 == self.itemsize:  # Which spares the steps that avoid rounding twice.
            source = self.astype(_SINGLE).index
        found = trace.add(Node("cast", dtype, (source,)), sample)
        if is_exact:
            trace.origins[found.index] = origin
        return found

    def view(self, dtype: Any) -> "Traced":
        dtype = np.dtype(dtype)
        if dtype.itemsize != self.itemsize or _BOOL in (dtype, self.dtype):
            raise UntraceableError(f"a view as {dtype}")
        if dtype == self.dtype:
            return Traced(self.trace, self.index, self.sample)
        return self.trace.add(Node("view", dtype, (self.index,)), self.sample.view(dtype))

    def any(self) -> bool:
        if (truth := self._truth()).constant is not None:
            return bool(truth.constant)
        if not self.trace.takes_shortcuts or self.sample.any():
            return True
        self.trace.guards.append(truth.index)
        return False

    def all(self) -> bool:
        return not (~self._truth()).any()

    def forbid(self) -> None:
        """The graph holds only while no element is true."""
        if (truth := self._truth()).constant is not np.False_:
            self.trace.forbidden.append(truth.index)

    def _truth(self) -> Any:
        return self if self.dtype == _BOOL else self != 0

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options:
            raise UntraceableError(name)
        if name in _DERIVED:
            return _DERIVED[name](self)
        *dtypes, result = ufunc.resolve_dtypes((*map(_dtype_of, operands), None))
        name = _ON_BOOLEANS.get(name, name) if dtypes[0] == _BOOL else name
        given = [self.trace.operand(each, dtype) for each, dtype in zip(operands, dtypes, strict=True)]
        is_wide_shift = name.endswith("shift") and given[1].magnitudes.most >= 8 * result.itemsize
        if name not in _OPERATIONS.get(dtypes[0].kind, ()) or len({*dtypes}) > 1 or is_wide_shift:
            raise UntraceableError(name)
        if dtypes[0] == _HALF:  # As NumPy computes.
            return ufunc(*(each.astype(_SINGLE) for each in given)).astype(result)
        sample = ufunc(*(each.sample for each in given))
        if (simpler := _simplified(name, given[0], given[-1], sample)) is not None:
            return self.trace.operand(simpler, result)
        is_extreme = name in ("minimum", "maximum")
        if is_extreme and not given[1].magnitudes.is_finite:
            given.reverse()
        is_plain = is_extreme and given[1].magnitudes.is_finite
        return self.trace.add(Node(name, result, tuple(each.index for each in given), int(is_plain)), sample)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.any and len(arguments) == 1 and not options:
            return self.any()
        if function is np.clip and not options:
            return np.minimum(np.maximum(*arguments[:2]), arguments[2])
        if function is not np.where:
            raise UntraceableError(function.__name__)
        dtype = np.where(*(each.sample if isinstance(each, Traced) else each for each in arguments)).dtype
        condition, first, second = given = list(map(self.trace.operand, arguments, (_BOOL, dtype, dtype)))
        if condition.constant is not None or first.index == second.index:
            return first if condition.constant else second
        sample = np.where(condition.sample, first.sample, second.sample)
        return self.trace.add(Node("where", dtype, tuple(each.index for each in given)), sample)

    def _untraceable(self, *_: Any, **__: Any) -> Any:
        raise UntraceableError("a look at single elements")

    __array__ = __bool__ = __getitem__ = __setitem__ = _untraceable

    def __getattr__(self, name: str) -> Any:
        raise (AttributeError if name.startswith("_") else UntraceableError)(name)


def _simplified(name: str, a: Traced, b: Traced, sample: Array) -> Any:
    """The result of a ufunc, where it takes no node of its own. `b` is `a` if there is one operand."""
    known, limit = a.magnitudes, b.constant
    if a.dtype == _BOOL and name in ("bitwise_and", "bitwise_or"):
        for one, other in ((a, b), (b, a)):
            if one.constant is not None or a.index == b.index:
                return other if one.constant == (name == "bitwise_and") else one
    if name in ("negative", "invert") and a.node.operation == name:
        return Traced(a.trace, a.node.operands[0], sample)
    if name in _COMPARISONS:
        is_beyond = limit is not None and known.most < abs(float(limit))
        is_edge = limit is not None and name in ("less_equal", "greater") and known.most == float(limit)
        return sample.flat[0] if known.is_finite and (is_beyond or is_edge or a.index == b.index) else None
    if a.dtype.kind != "f":
        return None
    if name in ("floor", "ceil", "trunc", "rint") and known.grain >= 1:
        return a
    if name in ("minimum", "maximum") and a.index == b.index:
        return a
    if name == "maximum" and a.node[::2] == ("negative", (b.index,)):
        return abs(b)
    if limit is None:
        return None
    if name == "minimum" and known.most <= limit < math.inf:
        return a
    if name == "subtract" and not b.node.number:
        return a
    is_power = name == "divide" and b.magnitudes.bits == 1 and 2.0**-100 < b.magnitudes.most < 2.0**100
    return a * (1 / limit) if is_power else None


def are_at_most(numbers: Any, most: float) -> bool:
    """A shortcut, like `all()`: whether no float is NaN, or has a greater magnitude."""
    if not isinstance(numbers, Traced):
        return bool(np.abs(numbers).max(initial=0) <= most)
    trace, known = numbers.trace, numbers.magnitudes
    if known.most > most:
        if not (trace.takes_shortcuts and are_at_most(numbers.sample, most)):
            return False
        trace.keep_extreme(numbers, most, is_least=False)
        trace.magnitudes[numbers.index] = known._replace(most=most)
    return True


def are_at_least(numbers: Any, least: float) -> bool:
    """A shortcut too: whether no float but zero has a smaller magnitude."""
    if not isinstance(numbers, Traced):
        return not ((np.abs(numbers) < least) & (numbers != 0)).any()
    trace, known = numbers.trace, numbers.magnitudes
    if known.least < least:
        if not (trace.takes_shortcuts and least < _COMMON and are_at_least(numbers.sample, least)):
            return False
        trace.keep_extreme(numbers, least, is_least=True)
        trace.magnitudes[numbers.index] = known._replace(least=least).rounded(numbers.dtype)
    return True


def rounded_down(numbers: Any, bits: int) -> Any:
    """Normal numbers of f64, to so many significant bits."""
    if isinstance(numbers, Traced) and numbers.magnitudes.bits <= bits and numbers.magnitudes.least > 2.0**-1000:
        return numbers
    dropped, words = (1 << 53 - bits) - 1, numbers.view(np.int64)
    found = ((words + (words >> 63 & dropped)) & ~dropped).view(np.float64)
    if isinstance(numbers, Traced) and (known := numbers.magnitudes).most < 2.0**1000:
        most, least = -float(rounded_down(np.array([-known.most]), bits)[0]), power_below(known.least)
        found.trace.magnitudes[found.index] = Magnitudes(most, least, known.grain, bits).rounded(found.dtype)
    return found


def _dtype_of(operand: Any) -> Any:
    """Python's numbers take the type of the other operand."""
    return type(operand) if type(operand) in (int, float) else getattr(operand, "dtype", _BOOL)
