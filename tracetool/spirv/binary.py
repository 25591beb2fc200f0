"""Instructions, and their encoding as words."""

import struct
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tracetool.errors import SpirvError
from tracetool.spirv import grammar

MAGIC = 0x07230203
HEADER_WORDS = 5
MAX_SIZE = 16 << 20
MAX_BOUND = 4_194_303
"""The specification's universal limit on ids."""


class _Fields(NamedTuple):
    op: str
    """As the specification spells it: "OpLoad"."""
    type: int = 0
    """The id of the result's type, or 0."""
    id: int = 0
    """The id of the result, or 0."""
    operands: tuple[int, ...] = ()
    """The words after those two. `Module.operand_kinds` tells ids from literals."""


class Instruction(_Fields):
    """An instruction, whose operands are also attributes with the specification's names, in snake case.

    `load.pointer` and `add.operand_1` are words. An optional operand that is absent is None, one that repeats is a
    tuple (`chain.indexes`), and a literal string is a str. An operand without a name goes by its kind
    (`variable.storage_class`). A name that the class has anyway ends in an underscore (`index_`, `type_`).
    """

    __slots__ = ()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def parameters(self, name: str) -> tuple[int, ...]:
        """The words that an enumerant or a mask brings with it, as in `decorate.parameters("decoration")`."""
        words = self.operands[grammar.operand_start(self.op, self.operands, name) :]
        kind, _ = grammar.named_operands(self.op)[name]
        return words[1 : 1 + len(grammar.parameter_kinds(kind, words))]

    def with_operand(self, place: int, word: int) -> "Instruction":
        return self._replace(operands=(*self.operands[:place], word, *self.operands[place + 1 :]))

    def string(self, start: int = 0) -> str:
        words = self.operands[start : start + grammar.string_words(self.operands, start)]
        return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")

    def __str__(self) -> str:
        return f"%{self.id} = {self.op}" if self.id else self.op


def _named_operand(name: str) -> property:
    places: dict[str, int] = {}  # By opcode, where it is one word in a fixed place.

    def read(instruction: Instruction) -> Any:
        op, words = instruction.op, instruction.operands
        if op in places and places[op] < len(words):
            return words[places[op]]
        try:
            kind, start = grammar.named_operands(op)[name]
        except KeyError:
            raise AttributeError(f"{op} has no operand {name}, only: {grammar.opcode(op).operand_names}") from None
        if start is None:
            start = grammar.operand_start(op, words, name)
        elif kind[-1] != "*" and not kind.startswith(("LiteralString", "LiteralContextDependentNumber")):
            places[op] = start
        if kind[-1] == "*":
            return words[start:]
        if start >= len(words):
            if kind[-1] == "?":
                return None
            raise SpirvError(f"the shader's {instruction} lacks its operand {name}")
        if kind == "LiteralContextDependentNumber":
            return number_of(words[start:])
        return instruction.string(start) if kind.startswith("LiteralString") else words[start]

    return property(read)


# Properties, since a __getattr__ would slow down the reading of every field.
for _name in grammar.OPERAND_NAMES:
    setattr(Instruction, _name, _named_operand(_name))


class Header(NamedTuple):
    version: tuple[int, int]
    generator: int
    bound: int
    """Every id is below it."""


def encode_string(text: str) -> tuple[int, ...]:
    encoded = text.encode()
    count = len(encoded) // 4 + 1
    return struct.unpack(f"<{count}I", encoded.ljust(4 * count, b"\0"))


def decode(code: bytes) -> tuple[Header, list[Instruction]]:
    words = _words(code)
    header = Header((words[1] >> 16 & 0xFF, words[1] >> 8 & 0xFF), words[2], words[3])
    if header.version[0] != 1:
        raise SpirvError(f"the shader claims SPIR-V version {header.version[0]}.{header.version[1]}")
    if header.bound > MAX_BOUND:
        raise SpirvError(f"the shader claims {header.bound} ids, and SPIR-V allows {MAX_BOUND}")

    instructions = []
    known, make = grammar.BY_NUMBER, tuple.__new__  # A third faster than calling the class.
    at, total = HEADER_WORDS, len(words)
    while at < total:
        first = words[at]
        _, op, _, has_type, has_result, required, _, _ = known.get(first & 0xFFFF) or grammar.numbered(first & 0xFFFF)
        start, end = at + 1 + has_type + has_result, at + (first >> 16)
        if end > total:
            raise SpirvError(f"the shader ends in the middle of {op}, at word {at}")
        if start + required > end:
            raise SpirvError(f"the shader's {op} at word {at} lacks operands")
        type, id = words[at + 1] if has_type else 0, words[start - 1] if has_result else 0
        if (has_result and not 0 < id < header.bound) or (has_type and not type):
            raise SpirvError(f"the shader's {op} at word {at} has an id outside 1 to {header.bound - 1}")
        instructions.append(make(Instruction, (op, type, id, words[start:end])))
        at = end
    return header, instructions


def encode(header: Header, instructions: Iterable[Instruction]) -> bytes:
    words = [MAGIC, header.version[0] << 16 | header.version[1] << 8, header.generator, header.bound, 0]
    for op, type, id, operands in instructions:
        result = [word for word in (type, id) if word]
        count = 1 + len(result) + len(operands)
        if count > 0xFFFF:
            raise SpirvError(f"an {op} of {count} words does not fit in SPIR-V")
        words += (count << 16 | grammar.opcode(op).number, *result, *operands)
    return struct.pack(f"<{len(words)}I", *words)


def number_of(words: Sequence[int]) -> int:
    """A literal of one or two words."""
    return words[0] | words[1] << 32 if len(words) > 1 else words[0]


def _words(code: bytes) -> tuple[int, ...]:
    order = {MAGIC.to_bytes(4, "little"): "<", MAGIC.to_bytes(4, "big"): ">"}.get(code[:4])
    if order is None:
        raise SpirvError("the shader is not SPIR-V: it does not start with the magic number")
    if len(code) > MAX_SIZE:
        raise SpirvError(f"the shader has {len(code)} bytes, and the limit is {MAX_SIZE >> 20} MiB")
    if len(code) % 4 or len(code) < 4 * HEADER_WORDS:
        raise SpirvError(f"the shader is cut short: {len(code)} bytes are not a header and whole words")
    return struct.unpack(f"{order}{len(code) // 4}I", code)
