"""`dataclasses.dataclass`, with methods that are compiled when they are first called.

The standard decorator compiles up to six methods for each class, which took longer than all else in the package's
imports, and a command calls few of them. The classes are real dataclasses: `fields`, `replace` and msgspec take them.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, fields
from functools import partial
from typing import TYPE_CHECKING, Any

_Source = Callable[[type, dict[str, Any]], str]
"""Gives a method's source for a class, and adds the global names that it uses."""


class _Uncompiled:
    """Stands in for a method until it is looked up."""

    def __init__(self, cls: type, name: str, source: _Source) -> None:
        self._cls, self._name, self._source = cls, name, source

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        names: dict[str, Any] = {"__name__": self._cls.__module__}
        exec(self._source(self._cls, names), names)
        method = names[self._name]
        method.__qualname__ = f"{self._cls.__qualname__}.{self._name}"
        setattr(self._cls, self._name, method)
        return method.__get__(instance, owner)


def _init(cls: Any, names: dict[str, Any]) -> str:
    names.update(_missing=MISSING, _set=object.__setattr__)
    positional: list[str] = []
    keywords: list[str] = []
    body = []
    for each in fields(cls):
        name = value = parameter = each.name
        if each.default_factory is not MISSING:
            names[f"_make_{name}"], parameter = each.default_factory, f"{name}=_missing"
            value = f"_make_{name}() if {name} is _missing else {name}" if each.init else f"_make_{name}()"
        elif each.default is not MISSING:
            names[f"_default_{name}"], parameter = each.default, f"{name}=_default_{name}"
            value = name if each.init else f"_default_{name}"
        elif not each.init:
            continue
        if each.init:
            (keywords if each.kw_only else positional).append(parameter)
        if not cls.__dataclass_params__.frozen:
            body.append(f"self.{name} = {value}")
        elif "__slots__" in vars(cls):
            names[f"_set_{name}"] = getattr(cls, name).__set__
            body.append(f"_set_{name}(self, {value})")
        else:
            body.append(f"_set(self, {name!r}, {value})")
    if hasattr(cls, "__post_init__"):
        body.append("self.__post_init__()")
    parameters = ["self", *positional, *(["*", *keywords] if keywords else [])]
    return f"def __init__({', '.join(parameters)}): {'; '.join(body) or 'pass'}"


def _equality(cls: type, _: dict[str, Any]) -> str:
    ours, theirs = ("".join(f"{side}.{each.name}," for each in fields(cls) if each.compare) for side in "ab")
    return f"def __eq__(a, b): return ({ours}) == ({theirs}) if a.__class__ is b.__class__ else NotImplemented"


def _hash(cls: type, _: dict[str, Any]) -> str:
    hashed = (each.name for each in fields(cls) if (each.compare if each.hash is None else each.hash))
    return f"def __hash__(self): return hash(({''.join(f'self.{name},' for name in hashed)}))"


def _repr(self: Any) -> str:
    values = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(values)})"


def _refuse(self: object, name: str, value: object = None) -> None:
    raise FrozenInstanceError(f"cannot change field {name!r}")


def _get_slots(self: Any) -> list[Any]:
    return [getattr(self, name) for name in self.__dataclass_fields__]


def _set_slots(self: Any, state: list[Any]) -> None:
    for name, value in zip(self.__dataclass_fields__, state, strict=True):
        object.__setattr__(self, name, value)


def _dataclass(cls: Any = None, /, *, frozen: bool = False, eq: bool = True, **options: bool) -> Any:
    if cls is None:
        return partial(_dataclass, frozen=frozen, eq=eq, **options)
    if options.get("order"):
        return dataclasses.dataclass(cls, frozen=frozen, eq=eq, **options)
    own = {name for name, value in vars(cls).items() if value is not None}
    cls.__doc__ = cls.__doc__ or cls.__name__  # In place of a signature, which is slow to make.
    # `frozen` compiles two methods, but a subclass has to agree with its base.
    inherits_frozen = frozen and dataclasses.is_dataclass(cls)
    cls = dataclasses.dataclass(cls, init=False, repr=False, eq=False, frozen=inherits_frozen, **options)
    params = cls.__dataclass_params__
    params.init, params.repr, params.eq, params.frozen = True, True, eq, frozen
    methods: dict[str, Any] = {"__init__": _Uncompiled(cls, "__init__", _init), "__repr__": _repr}
    if eq:
        methods["__eq__"] = _Uncompiled(cls, "__eq__", _equality)
        methods["__hash__"] = _Uncompiled(cls, "__hash__", _hash) if frozen else None
    if frozen:
        methods["__setattr__"] = methods["__delattr__"] = _refuse
        if options.get("slots"):
            methods.update(__getstate__=_get_slots, __setstate__=_set_slots)
    for name in methods.keys() - own:
        setattr(cls, name, methods[name])
    return cls


if TYPE_CHECKING:
    from dataclasses import dataclass as dataclass
else:
    dataclass = _dataclass
