"""Records an element-wise NumPy computation as a graph, by running it on a sample of its elements.

Python branches on whole arrays follow the sample. Where `any()` is false or `all()` is true, the graph gets a guard,
which holds it to that for every element. The other outcome needs none, so such a test must only be a shortcut: the
long way has to be right for all elements. A test that decides more than that is a `forbid`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tracetool.reference.lanes import Array

TYPES = frozenset(map(np.dtype, "? u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8".split()))  # noqa: SIM905
_BOOL, _HALF, _SINGLE = np.dtype(bool), np.dtype(np.float16), np.dtype(np.float32)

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
    """Of an input, or the bits of a constant."""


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
        self.nodes: dict[Node, int] = {}
        self.guards: list[int] = []
        self.forbidden: list[int] = []

    def add(self, node: Node, sample: Any) -> "Traced":
        if node.dtype not in TYPES:
            raise UntraceableError(node.dtype)
        return Traced(self, self.nodes.setdefault(node, len(self.nodes)), np.asarray(sample))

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
        """Without the nodes that nothing needs."""
        nodes, needed = list(self.nodes), {*outputs, *self.guards, *self.forbidden}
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
    ndim = size = 1
    RECORD = None

    def __init__(self, trace: Trace, index: int, sample: Array) -> None:
        self.trace, self.index, self.sample = trace, index, sample

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.sample.dtype

    @property
    def itemsize(self) -> int:
        return self.sample.itemsize

    def astype(self, dtype: Any) -> "Traced":
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return Traced(self.trace, self.index, self.sample)
        if dtype == _BOOL or (self.dtype.kind == "f" and dtype.kind != "f"):
            raise UntraceableError(f"a cast to {dtype}")
        return self.trace.add(Node("cast", dtype, (self.index,)), self.sample.astype(dtype))

    def view(self, dtype: Any) -> "Traced":
        dtype = np.dtype(dtype)
        if dtype.itemsize != self.itemsize or _BOOL in (dtype, self.dtype):
            raise UntraceableError(f"a view as {dtype}")
        return self.trace.add(Node("view", dtype, (self.index,)), self.sample.view(dtype))

    def any(self) -> bool:
        if not self.trace.takes_shortcuts or self.sample.any():
            return True
        self.trace.guards.append(self._truth().index)
        return False

    def all(self) -> bool:
        return not (~self._truth()).any()

    def forbid(self) -> None:
        """The graph holds only while no element is true."""
        self.trace.forbidden.append(self._truth().index)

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
        is_wide_shift = name.endswith("shift") and (given[1] is operands[1] or operands[1] >= 8 * result.itemsize)
        if name not in _OPERATIONS.get(dtypes[0].kind, ()) or len({*dtypes}) > 1 or is_wide_shift is not False:
            raise UntraceableError(name)
        if dtypes[0] == _HALF:  # As NumPy computes.
            return ufunc(*(each.astype(_SINGLE) for each in given)).astype(result)
        node = Node(name, result, tuple(each.index for each in given))
        return self.trace.add(node, ufunc(*(each.sample for each in given)))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.any and len(arguments) == 1 and not options:
            return self.any()
        if function is np.clip and not options:
            return np.minimum(np.maximum(*arguments[:2]), arguments[2])
        if function is not np.where:
            raise UntraceableError(function.__name__)
        sample = np.where(*(each.sample if isinstance(each, Traced) else each for each in arguments))
        given = map(self.trace.operand, arguments, (_BOOL, sample.dtype, sample.dtype))
        return self.trace.add(Node("where", sample.dtype, tuple(each.index for each in given)), sample)

    def _untraceable(self, *_: Any, **__: Any) -> Any:
        raise UntraceableError("a look at single elements")

    __array__ = __bool__ = __getitem__ = __setitem__ = _untraceable

    def __getattr__(self, name: str) -> Any:
        raise (AttributeError if name.startswith("_") else UntraceableError)(name)


def _dtype_of(operand: Any) -> Any:
    """Python's numbers take the type of the other operand."""
    return type(operand) if type(operand) in (int, float) else getattr(operand, "dtype", _BOOL)
