"""The names and operands of SPIR-V's instructions and enumerations, spelled as in the specification.

A number that is newer than the grammar is named by itself: the instruction `Op#9999`, the enumerant `#9999`.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tracetool.built import load_table

UNKNOWN = "Unknown"
"""The kind of an operand word that the grammar cannot explain. It may be an id."""


class Opcode(NamedTuple):
    number: int
    name: str
    category: str
    has_type: bool
    has_result: bool
    required: int
    """The least number of words after the result."""
    operands: str
    """The kinds of those operands, with spaces between them. ? marks an optional one, and * one that repeats."""
    operand_names: str


class Enumeration(NamedTuple):
    is_mask: bool
    names: Mapping[int, str]
    values: Mapping[str, int]
    parameters: Mapping[int, str]


_TABLE = load_table("spirv")
BY_NUMBER: Mapping[int, Opcode] = {row[0]: Opcode._make(row) for row in _TABLE["instructions"]}
BY_NAME: Mapping[str, Opcode] = {opcode.name: opcode for opcode in BY_NUMBER.values()}
OPERAND_NAMES: Sequence[str] = _TABLE["operand_names"]

_PAIRS = {
    "PairIdRefIdRef": ["IdRef", "IdRef"],
    "PairIdRefLiteralInteger": ["IdRef", "LiteralInteger"],
}


@cache
def numbered(number: int) -> Opcode:
    return BY_NUMBER.get(number) or Opcode(number, f"Op#{number}", UNKNOWN, False, False, 0, f"{UNKNOWN}*", "words")


def opcode(name: str) -> Opcode:
    return BY_NAME.get(name) or numbered(int(name.removeprefix("Op#")))


@cache
def enumeration(kind: str) -> Enumeration:
    is_mask, rows = _TABLE["enumerations"][kind]
    names = {value: name for value, name, _ in rows}
    values = {name: value for value, name, _ in rows}
    return Enumeration(is_mask, names, values, {value: parameters for value, _, parameters in rows})


def is_mask(kind: str) -> bool:
    return kind in _TABLE["enumerations"] and enumeration(kind).is_mask


def name_of(kind: str, value: int) -> str:
    """The name of an enumerant: `name_of("StorageClass", 12)` is "StorageBuffer"."""
    return enumeration(kind).names.get(value) or f"#{value}"


def value_of(kind: str, name: str) -> int:
    return enumeration(kind).values[name]


def flags_of(kind: str, mask: int) -> list[str]:
    """The names of the bits that are set, lowest first, which is the order of their parameters."""
    return [name_of(kind, bit) for bit in _bits(mask)]


@cache
def extended_names(instruction_set: str) -> Mapping[int, str]:
    return dict(_TABLE["extended"].get(instruction_set, ()))


def operand_kinds(op: str, words: Sequence[int], case_words: int = 1) -> list[str]:
    """The kind of each operand word, such as "IdRef", "LiteralString" or "MemoryAccess".

    `case_words` is the size of an OpSwitch's literals, which follows from the type of its selector.
    """
    kinds = _leading_kinds(op)[: len(words)]
    if len(kinds) < len(words):
        kinds = _kinds_of_words(opcode(op).operands, words, case_words)
    return kinds + [UNKNOWN] * (len(words) - len(kinds))


@cache
def _leading_kinds(op: str) -> list[str]:
    """The kinds of the first words, as far as they are plain ids. That is all of most instructions."""
    kinds: list[str] = []
    for spelled in opcode(op).operands.split():
        if spelled == "IdRef*":
            return kinds + ["IdRef"] * 16
        if not spelled.startswith("Id") or spelled.endswith("*"):
            break
        kinds.append(spelled.rstrip("?"))
    return kinds


@cache
def named_operands(op: str) -> Mapping[str, tuple[str, int | None]]:
    """By name, each operand's kind as `Opcode.operands` spells it, and its word. None: earlier operands decide that."""
    found: dict[str, tuple[str, int | None]] = {}
    known, is_fixed = opcode(op), True
    for place, (name, spelled) in enumerate(zip(known.operand_names.split(), known.operands.split(), strict=True)):
        found[name] = spelled, place if is_fixed else None
        kind = spelled.rstrip("?")
        has_parameters = kind in _TABLE["enumerations"] and any(enumeration(kind).parameters.values())
        is_fixed = is_fixed and not has_parameters and kind != "LiteralString"
    return found


def operand_start(op: str, words: Sequence[int], name: str) -> int:
    """The word at which a named operand starts, however many words those before it take."""
    operands = named_operands(op)
    earlier = [spelled for spelled, _ in operands.values()][: list(operands).index(name)]
    return len(_kinds_of_words(" ".join(earlier), words))


def parameter_kinds(kind: str, words: Sequence[int]) -> list[str]:
    """The kinds of the words that belong to the enumerant or mask in `words[0]`."""
    return _kinds_of_words(kind, words)[1:]


def _kinds_of_words(operands: str, words: Sequence[int], case_words: int = 1) -> list[str]:
    kinds: list[str] = []
    pending = operands.split()[::-1]
    while pending and len(kinds) < len(words):
        spelled = pending.pop()
        kind, word = spelled.rstrip("?*"), words[len(kinds)]
        if spelled.endswith("*"):
            pending.append(spelled)
        if kind == "LiteralString":
            kinds += [kind] * string_words(words, len(kinds))
        elif kind == "LiteralContextDependentNumber":
            kinds += [kind] * (len(words) - len(kinds))
        elif kind == "PairLiteralIntegerIdRef":
            kinds += ["LiteralInteger"] * case_words + ["IdRef"]
        elif kind in _PAIRS:
            kinds += _PAIRS[kind]
        else:
            kinds.append(kind)
            pending += _parameters(kind, word)[::-1]
    return kinds[: len(words)]


def string_words(words: Sequence[int], start: int) -> int:
    """How many words the string at `start` takes. Its last word is the first that ends in a zero byte."""
    last = next((index for index in range(start, len(words)) if words[index] < 1 << 24), len(words) - 1)
    return last + 1 - start


def _parameters(kind: str, word: int) -> list[str]:
    """The operands that this value of an operand brings with it."""
    if kind == "LiteralSpecConstantOpInteger":
        return numbered(word & 0xFFFF).operands.split()
    if kind not in _TABLE["enumerations"]:
        return []
    known = enumeration(kind)
    values = _bits(word) if known.is_mask else [word]
    return [each for value in values for each in known.parameters.get(value, f"{UNKNOWN}*").split()]


def _bits(mask: int) -> list[int]:
    return [1 << place for place in range(mask.bit_length()) if mask >> place & 1]
