"""The lazy decorator makes classes that behave as those of the standard one."""

import copy
import dataclasses
import inspect
import pickle
from dataclasses import field

import pytest

from tracetool import lazy_dataclass
from tracetool.trace.model import Buffer

OPTIONS = [
    {},
    {"frozen": True},
    {"frozen": True, "slots": True},
    {"frozen": True, "eq": False},
    {"frozen": True, "slots": True, "kw_only": True},
    {"eq": False, "slots": True},
    {"frozen": True, "order": True},
]


def outcome(action):
    try:
        return action()
    except (TypeError, AttributeError) as error:
        return type(error)


def behaviour(dataclass, options):
    @dataclass(**options)
    class Base:
        a: int
        b: tuple = field(default_factory=tuple)
        hidden: int = field(default=1, repr=False, compare=False)
        unhashed: int = field(default=2, hash=False)
        keyword: int = field(default=3, kw_only=True)
        derived: int = field(init=False)

        def __post_init__(self):
            object.__setattr__(self, "derived", self.a * 2)

    @dataclass(**options)
    class Derived(Base):
        c: str = "c"

    def of(cls):
        one = cls(a=1)
        actions = [
            lambda: [(each.name, each.kind) for each in inspect.signature(cls).parameters.values()],
            lambda: (repr(one), dataclasses.asdict(one), repr(copy.deepcopy(one))),
            lambda: repr(dataclasses.replace(one, a=5, b=(1,))),
            lambda: [one == other for other in (one, cls(a=1), cls(a=2), cls(a=1, hidden=0), Base(a=1), 1)],
            lambda: (one == cls(a=1, unhashed=0), hash(one) == hash(cls(a=1, unhashed=0))),
            lambda: one < cls(a=2),
            lambda: repr(cls(1, (2,), 3, 4)),
            lambda: cls(),
            lambda: cls(a=1, derived=2),
            lambda: hasattr(one, "__dict__"),
            lambda: setattr(one, "a", 3),
            lambda: delattr(one, "a"),
        ]
        return list(map(outcome, actions))

    return of(Derived), of(Base)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_classes_behave_as_standard_dataclasses(options):
    assert behaviour(lazy_dataclass.dataclass, options) == behaviour(dataclasses.dataclass, options)


def test_the_model_can_be_pickled_and_extended():
    @dataclasses.dataclass(frozen=True)
    class Labelled(Buffer):
        label: str = ""

    buffer = Buffer(0, 1, 2, 3, 4)
    assert pickle.loads(pickle.dumps(buffer)) == buffer
    assert dataclasses.replace(Labelled(0, 1, 2, 3, 4), label="x").label == "x"
