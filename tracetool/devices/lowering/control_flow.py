"""Loops, branches and variables in lowered code. They start or change blocks, so they are for new functions only."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tracetool.devices.lowering.rewriter import Rewriter
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction

UNROLL = 4
"""Lavapipe compiles long code slowly, and its iterations are dear too."""


def repeat(code: Rewriter, count: int, body: Callable[[int], object]) -> None:
    """Runs `body` for each index below `count`, which is at least 1."""

    _count_up(code, code.constant(0), code.constant(count), body)


def for_range(code: Rewriter, first: int, end: int, body: Callable[[int], object]) -> None:
    """Runs `body` for each index from `first` to before `end`, which are values."""
    with only_if(code, code.emit("OpULessThan", code.boolean, first, end)):
        _count_up(code, first, end, body)


def _count_up(code: Rewriter, first: int, end: int, body: Callable[[int], object]) -> None:
    def step(index: int) -> tuple[int, int]:
        body(index)
        following = code.with_constant("OpIAdd", index, 1)
        return following, code.emit("OpULessThan", code.boolean, following, end)

    loop(code, first, step)


def loop(code: Rewriter, first: int, step: Callable[[int], tuple[int, int]]) -> None:
    """Carries a u32. `step` gives its next value, and whether to go on."""
    before, header, body, latch, after, carried, following = (code.new_id() for _ in range(7))
    code.fall_into(before)
    code.fall_into(header)
    code.code.append(Instruction("OpPhi", code.u32, carried, (first, before, following, latch)))
    code.emit("OpLoopMerge", 0, after, latch, grammar.value_of("LoopControl", "DontUnroll"))
    code.fall_into(body)
    value, goes_on = step(carried)
    code.code.append(Instruction("OpCopyObject", code.u32, following, (value,)))
    code.fall_into(latch)
    code.emit("OpBranchConditional", 0, goes_on, header, after)
    code.label(after)


def for_each(
    code: Rewriter, count: int, body: Callable[[int], object], unroll: int = UNROLL, *, may_use_buffers: bool = True
) -> None:
    """Runs `body` for each index below `count`, and `unroll` of them in one iteration."""

    def several(turn: int) -> None:
        first = code.with_constant("OpIMul", turn, unroll)
        # This always holds, but keeps a compiler from reusing the body's values after the loop. Lavapipe 25.3 does so
        # with the address of a descriptor, and then reads through null where it runs that code with no lane active.
        with only_if(code, code.compare("OpINotEqual", turn, -1) if may_use_buffers else None):
            for index in range(unroll):
                body(code.with_constant("OpIAdd", first, index))

    turns = count // unroll if count >= 2 * unroll else 0
    if turns:
        repeat(code, turns, several)
    for index in range(turns * unroll, count):
        body(code.constant(index))


@contextmanager
def only_if(code: Rewriter, condition: int | None) -> Iterator[None]:
    """None stands for a condition that always holds."""
    if condition is None:
        yield
        return
    inside, after = code.new_id(), code.new_id()
    code.emit("OpSelectionMerge", 0, after, 0)
    code.emit("OpBranchConditional", 0, condition, inside, after)
    code.label(inside)
    yield
    code.fall_into(after)


def return_if(code: Rewriter, condition: int, value: Callable[[], int]) -> None:
    with only_if(code, condition):
        code.emit("OpReturnValue", 0, value())
        code.label(code.new_id())


class Local:
    """A variable of the helper that is being written."""

    def __init__(self, code: Rewriter, type: int, value: int = 0) -> None:
        self.code, self.type, self.id = code, type, code.new_id()
        first_block = next(place for place, each in enumerate(code.code) if each.op == "OpLabel")
        storage = grammar.value_of("StorageClass", "Function")
        variable = Instruction("OpVariable", code.pointer_type("Function", type), self.id, (storage,))
        code.code.insert(first_block + 1, variable)
        if value:
            self.store(value)

    def load(self) -> int:
        return self.code.emit("OpLoad", self.type, self.id)

    def store(self, value: int) -> None:
        self.code.emit("OpStore", 0, self.id, value)


class LocalArray(Local):
    """A loop can index a variable, and not a value."""

    def __init__(self, code: Rewriter, type: int, item: int, value: int = 0) -> None:
        super().__init__(code, type, value)
        self.item = item

    def __getitem__(self, index: int) -> int:
        return self.code.emit("OpLoad", self.item, self._pointer(index))

    def __setitem__(self, index: int, value: int) -> None:
        self.code.emit("OpStore", 0, self._pointer(index), value)

    def _pointer(self, index: int) -> int:
        return self.code.emit("OpAccessChain", self.code.pointer_type("Function", self.item), self.id, index)
