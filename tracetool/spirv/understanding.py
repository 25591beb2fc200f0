"""Names whatever in a shader tracetool does not understand, so that none of it is ignored."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import chain
from typing import NamedTuple

from tracetool.built import load_table
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv import grammar
from tracetool.spirv.allow_lists import ALLOW_LISTS
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import EXTENDED, EntryPoint, Module
from tracetool.spirv.specialize import Specialized
from tracetool.spirv.usage import usage_of

MAX_NAMES = 6
"""In one message."""
MAX_NAME_LENGTH = 80
_BUILT_IN = grammar.value_of("Decoration", "BuiltIn")

# The grammar says only that these operands are ids. They are constants that hold an enumerant of this kind.
_VECTOR_PRODUCT = {
    "input_interpretation": "ComponentType",
    "matrix_interpretation": "ComponentType",
    "memory_layout": "CooperativeVectorMatrixLayout",
}
_ENUMERANTS_BY_ID = {
    "OpTypeCooperativeMatrixKHR": {"use": "CooperativeMatrixUse"},
    "OpCooperativeMatrixLoadKHR": {"memory_layout": "CooperativeMatrixLayout"},
    "OpCooperativeMatrixStoreKHR": {"memory_layout": "CooperativeMatrixLayout"},
    "OpTypeTensorLayoutNV": {"clamp_mode": "TensorClampMode"},
    "OpCooperativeVectorMatrixMulNV": _VECTOR_PRODUCT,
    "OpCooperativeVectorMatrixMulAddNV": _VECTOR_PRODUCT | {"bias_interpretation": "ComponentType"},
    "OpCooperativeVectorOuterProductAccumulateNV": {
        "matrix_interpretation": "ComponentType",
        "memory_layout": "CooperativeVectorMatrixLayout",
    },
}
# Any other instruction that has no result and stands before the functions may change what others mean.
_DECLARATIONS = {
    *("OpCapability", "OpExtension", "OpMemoryModel", "OpEntryPoint", "OpExecutionMode", "OpExecutionModeId"),
    *("OpDecorate", "OpDecorateId", "OpDecorateString", "OpMemberDecorate", "OpMemberDecorateString"),
    *("OpGroupDecorate", "OpGroupMemberDecorate", "OpTypeForwardPointer", "OpNop"),
}


class Construct(NamedTuple):
    """A thing that a shader uses, such as a decoration."""

    kind: str
    """The grammar's kind of operand, or "Extension", "ExtendedInstructionSet" or "Instruction"."""
    name: str
    """As the grammar spells it, or "#6912" for a number that is newer than the grammar."""

    @property
    def is_numbered(self) -> bool:
        return self.name.startswith("#")

    def __str__(self) -> str:
        words = re.findall(r"FP|[A-Z][a-z]+", self.kind.replace("BuiltIn", "Builtin"))
        kind = " ".join(word if word == "FP" else word.lower() for word in words).replace("builtin", "built-in")
        if self.is_numbered and grammar.is_mask(self.kind):
            return f"{kind} bit {int(self.name[1:]):#x}"
        return f"{kind} {self.name[:MAX_NAME_LENGTH]}"


class _Constant(NamedTuple):
    """An operand whose enumerant is the value of a constant."""

    kind: str
    id: int


@dataclass(frozen=True)
class NotUnderstood:
    """The constructs of a shader that are on no allow-list. The reference and lowering must refuse it."""

    constructs: tuple[Construct, ...]

    @property
    def driver_may_run(self) -> bool:
        """Whether the registries know them all, so that a driver with the features they ask for runs it faithfully.

        Otherwise nobody can tell which features to enable, and no device may run it.
        """
        return all(map(_is_registered, self.constructs))

    def __str__(self) -> str:
        named = [f"the {each}" for each in self.constructs if not each.is_numbered]
        numbered = [str(each) for each in self.constructs if each.is_numbered]
        if numbered and self.constructs[0].kind == "Extension":
            used = f"{_listed(named)} ({_listed(numbered).replace('#', '')})"
        else:
            used = _listed(named + [f"the {each}" for each in numbered])
        return f"the shader uses {used}, which tracetool does not {'implement' if self.driver_may_run else 'know'}"


def not_understood(
    module: Module, entry: str, specialization: tuple[tuple[int, int], ...] = ()
) -> NotUnderstood | None:
    """None if all that bears on this compute entry point is understood. `specialization` is (constant id, bits)."""
    values = Specialized.without_device(module, dict(specialization))
    used: list[Construct] = []
    for each in _suspects(module, entry):
        used += _enumerants(each.kind, values.integer(each.id)) if isinstance(each, _Constant) else [each]
    found = tuple(each for each in dict.fromkeys(used) if not _is_allowed(each))
    return NotUnderstood(found) if found else None


@lru_cache(maxsize=128)
def _suspects(module: Module, entry: str) -> tuple[Construct | _Constant, ...]:
    """What is not understood, and what specialization decides. One scan serves all of a module's pipelines."""
    used = dict.fromkeys(_constructs(module, module.entry_point(entry)))
    return tuple(each for each in used if isinstance(each, _Constant) or not _is_allowed(each))


def _constructs(module: Module, entry: EntryPoint) -> Iterator[Construct | _Constant]:
    """Extensions come first, since they name what the grammar only has numbers for."""
    yield from (Construct("Extension", each.name) for each in module.declared("OpExtension"))
    for each in module.preamble:
        if not each.id and each.op not in _DECLARATIONS and grammar.opcode(each.op).category != "Debug":
            yield Construct("Instruction", each.op.replace("Op#", "#"))
    for _, mask in (words for words in entry.modes.get("FPFastMathDefault", ()) if len(words) == 2):
        yield _Constant("FPFastMathMode", mask)
    functions, seen = usage_of(module, entry.function).functions, set()
    for each in chain(module.preamble, (one.definition for one in functions), *(one.body for one in functions)):
        op, _, _, words = each
        if len(words) > (plain := _plain_words(op)):
            # Most instructions repeat an earlier one in all that matters here.
            key = op, words[:2] if op in EXTENDED else words[max(plain, 0) :]
            if key not in seen and not _is_for_another_entry_point(each, entry):
                seen.add(key)
                yield from _used_by(module, each)


def _is_for_another_entry_point(declaration: Instruction, entry: EntryPoint) -> bool:
    if declaration.op in ("OpExecutionMode", "OpExecutionModeId"):
        return bool(declaration.entry_point != entry.function)
    if declaration.op in ("OpDecorate", "OpMemberDecorate") and declaration.decoration == _BUILT_IN:
        # Compute shaders have no blocks of built-ins.
        return declaration.op == "OpMemberDecorate" or declaration.target not in entry.interface
    return False


@cache
def _plain_words(op: str) -> int:
    """How many operand words an instruction can have with no construct among them. Most need no closer look."""
    if op not in grammar.BY_NAME or op in EXTENDED or op in _ENUMERANTS_BY_ID:
        return -1
    kinds = grammar.opcode(op).operands.split()
    for place, kind in enumerate(kinds):
        if kind.rstrip("?*").removeprefix("Id") in ALLOW_LISTS:
            return place
        if kind.endswith("*") or kind.rstrip("?") in ("LiteralString", "LiteralContextDependentNumber"):
            return 0xFFFF
    return len(kinds)


def _used_by(module: Module, instruction: Instruction) -> Iterator[Construct | _Constant]:
    op = instruction.op
    if op not in grammar.BY_NAME:
        yield Construct("Instruction", op.removeprefix("Op"))
    elif op in EXTENDED:
        instruction_set, name = module.extended_name(instruction)
        yield Construct("ExtendedInstructionSet", instruction_set)
        if instruction_set == "GLSL.std.450" and name.startswith("#"):
            yield Construct("ExtendedInstruction", name)
    else:
        found, kinds = [], module.operand_kinds(instruction)
        for kind, word in zip(kinds, instruction.operands, strict=True):
            if kind in ALLOW_LISTS:
                found += _enumerants(kind, word)
            elif kind in ("IdScope", "IdMemorySemantics"):
                yield _Constant(kind.removeprefix("Id"), word)
        for name, kind in _ENUMERANTS_BY_ID.get(op, {}).items():
            yield _Constant(kind, getattr(instruction, name))
        yield from found
        if grammar.UNKNOWN in kinds and not any(each.is_numbered for each in found):
            yield Construct("ExtraOperand", f"of {op}")


def _enumerants(kind: str, value: int) -> list[Construct]:
    names = grammar.flags_of(kind, value) if grammar.is_mask(kind) else [grammar.name_of(kind, value)]
    return [Construct(kind, name) for name in names]


@lru_cache(maxsize=1024)
def _is_allowed(construct: Construct) -> bool:
    names = ALLOW_LISTS.get(construct.kind, "").split()
    return construct.name in names or any(fnmatchcase(construct.name, each) for each in names if "*" in each)


def _is_registered(construct: Construct) -> bool:
    """Any enumerant or instruction that has a name comes with a capability or an extension, which decides."""
    if construct.kind == "Capability":
        return construct.name in _vulkan_names("capabilities")
    if construct.kind in ("Extension", "ExtendedInstructionSet"):
        return construct.name in _vulkan_names("extensions")
    return not construct.is_numbered and construct.kind != "ExtraOperand"


@cache
def _vulkan_names(section: str) -> frozenset[str]:
    return frozenset(load_table("vulkan")[section])


def _listed(names: Sequence[str]) -> str:
    shown = [*names[:MAX_NAMES], f"{len(names) - MAX_NAMES} more"] if len(names) > MAX_NAMES else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
