"""Replaces a function of arrays by one compiled loop, once NumPy has spent about as long on it as compiling takes.

The function is traced on a sample, so its graph takes the shortcuts that the data allow: most numbers are normal, and
many results are exact. Where a guard fails, the failing elements join the sample, and it is traced again.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, wraps
from operator import attrgetter, itemgetter
from typing import Any, TypeVar, cast

import numpy as np

from tracetool.reference.compiled import native
from tracetool.reference.compiled.loops import FORBIDDEN, Loop
from tracetool.reference.compiled.tracing import TYPES, Graph, Trace, Traced, UntraceableError
from tracetool.reference.compiled.vector_code import WIDTH
from tracetool.reference.lanes import Array, common_shape

C = TypeVar("C", bound=type)
F = TypeVar("F", bound=Callable[..., Any])
Builder = Callable[[Sequence[Any]], Any]
Fusions = dict[Hashable, "_Fusion"]
"""What is known of the calls from one place."""

TRACING_HEAT = 20_000
_SAMPLE = 1024
_LONG_GAIN = 8
"""A long function saves this many times less on an element than on its calls, compared with a short one."""
_MOST_TRACES = 8
"""The last one takes no shortcuts."""


def record(*fields: str) -> Callable[[C], C]:
    """Lets a class that holds arrays in these attributes be an argument or a result. Subclasses count as that class."""

    def mark(cls: C) -> C:
        cast(Any, cls).RECORD = (cls, fields, attrgetter(*fields))
        return cls

    return mark


class Call:
    """The arguments of one call: arrays, and tuples and records of them. All else must be hashable."""

    __slots__ = ("arguments", "arrays", "form", "numbers", "shape", "shapes", "size")

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments
        self.arrays: list[Array] = []
        self.numbers: dict[int, Any] = {}
        self.form: list[Hashable] = []
        self._take_apart(arguments)
        self.shapes = tuple([each.shape for each in self.arrays])
        self.shape = common_shape(self.shapes)
        self.size = math.prod(self.shape)

    def _take_apart(self, parts: Sequence[Any]) -> None:
        """Breadth first, which needs no calls: the list grows while it is read."""
        note, numbers, arrays, pending = self.form.append, self.numbers, self.arrays, list(parts)
        for part in pending:
            if part is None:
                note(None)
            elif (cls := part.__class__) is np.ndarray:
                if (number := numbers.get(key := id(part))) is None:
                    numbers[key], number = len(arrays), part.dtype.type
                    arrays.append(part)
                note(number)
            elif found := getattr(cls, "RECORD", None):
                note(found[0])
                pending += found[2](part)
            elif isinstance(part, tuple):
                note(-1 - len(part))
                pending += part
            else:
                note((part,))

    @property
    def is_suitable(self) -> bool:
        return self.size >= WIDTH and TYPES.issuperset([each.dtype for each in self.arrays])

    def fused(
        self, function: Callable[..., Any], known: Fusions, key: Hashable = None, *, is_long: bool = False
    ) -> Any:
        """The function's result, or None if NumPy has to give it. `key` is all else that it depends on.

        A function that `is_long` is made of others that are compiled too, so it gains less and costs more.
        """
        key = (key, len(self.arguments), *self.form)
        if (fusion := known.get(key)) is None:
            fusion = known[key] = _Fusion(is_long)
        return fusion.run(function, self)


def fused(function: F) -> F:
    """Lets a pure function run as one compiled loop. Its result has the shape of all its arguments together."""
    known: Fusions = {}

    @wraps(function)
    def wrapper(*arguments: Any) -> Any:
        call = Call(arguments)
        result = call.fused(function, known) if call.is_suitable else None
        return function(*arguments) if result is None else result

    return cast(F, wrapper)


class _Fusion:
    def __init__(self, is_long: bool) -> None:
        self._is_long = is_long
        self._heat = self._traces = 0
        self._samples: list[Array] = []
        self._traced: tuple[Loop, Builder] | None = None

    def run(self, function: Callable[..., Any], call: Call) -> Any:
        heat = native.CALL_HEAT + call.size // (_LONG_GAIN if self._is_long else 1)
        if not self._traces:
            if not self._is_due(heat):
                return None
            self._keep(call, np.arange(min(_SAMPLE, call.size)) * 2654435761 % call.size)
            self._trace(function, call)
        while traced := self._traced:
            loop, build = traced
            if not loop.heat.is_worth_compiling(heat + self._is_long * self._heat):
                break
            outputs = loop.run(call.arrays, call.shapes, call.shape)
            if not isinstance(outputs, int):
                return build(call.arrays + outputs)
            if outputs == FORBIDDEN:
                break
            self._keep(call, outputs + np.arange(WIDTH))
            if not self._is_due(heat):
                break
            self._trace(function, call)
        return None

    def _is_due(self, heat: int) -> bool:
        """Whether the calls that had to do without a new graph have lost about as much time as that takes."""
        self._heat += heat
        return self._heat >= (native.COMPILING_HEAT * 3**self._traces if self._is_long else TRACING_HEAT)

    def _keep(self, call: Call, elements: Array) -> None:
        places = np.unravel_index(elements, call.shape)
        samples = [np.broadcast_to(each, call.shape)[places] for each in call.arrays]
        if self._samples:
            pairs = zip(self._samples, samples, strict=True)
            samples = [
                np.concatenate([old, new] if old.size < 4 * _SAMPLE else [old[:-WIDTH], new]) for old, new in pairs
            ]
        self._samples = samples

    def _trace(self, function: Callable[..., Any], call: Call) -> None:
        self._traces += 1
        trace = Trace(takes_shortcuts=self._traces < _MOST_TRACES)
        inputs = [trace.input(*each) for each in enumerate(self._samples)]
        outputs: list[Traced] = []

        def place_of(result: Any) -> int | None:
            """A result's index among the inputs and outputs. Equal ends of a range are one array, to spare work."""
            if not isinstance(result, Traced):
                if result.size > 1:
                    raise UntraceableError("a result that depends on no argument")
                return None
            for place, each in enumerate(inputs + outputs):
                if each.index == result.index or (place >= len(inputs) and _has_same_bits(each, result)):
                    return place
            outputs.append(result)
            return len(inputs) + len(outputs) - 1

        try:
            arguments = _builder(call.arguments, lambda array: call.numbers[id(array)])(inputs)
            build = _builder(function(*arguments), place_of)
        except UntraceableError:
            self._traced = None
        else:
            self._traced = loop_of(trace.graph([each.index for each in outputs])), build


def _has_same_bits(first: Traced, second: Traced) -> bool:
    if first.dtype != second.dtype or first.dtype.kind != "f":
        return False
    bits = f"u{first.itemsize}"
    return not (first.view(bits) != second.view(bits)).any()


def _builder(template: Any, place_of: Callable[[Any], int | None]) -> Builder:
    """A function that makes the like of `template` from a list of arrays."""
    if isinstance(template, np.ndarray | Traced):
        return (lambda _: template) if (place := place_of(template)) is None else itemgetter(place)
    if isinstance(template, tuple | list):
        parts, make = [_builder(part, place_of) for part in template], getattr(template, "_make", type(template))
        return lambda arrays: make([part(arrays) for part in parts])
    if not (found := getattr(template, "RECORD", None)):
        return lambda _: template
    cls, given = found[0], [(name, getattr(template, name)) for name in found[1]]
    absent = [name for name, part in given if part is None]
    fields = [(name, _builder(part, place_of)) for name, part in given if part is not None]

    def build(arrays: Sequence[Any]) -> Any:
        made = object.__new__(cls)
        for name in absent:
            setattr(made, name, None)
        for name, part in fields:
            setattr(made, name, part(arrays))
        return made

    return build


loop_of: Callable[[Graph], Loop] = lru_cache(maxsize=4096)(Loop)
