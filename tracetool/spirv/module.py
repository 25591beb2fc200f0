"""A module as it is written, before specialization: its instructions, and indexes into them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from functools import cached_property

from tracetool.errors import SpirvError, TraceError
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv import binary, grammar
from tracetool.spirv.binary import Header, Instruction

Decorations = Mapping[str, tuple[int, ...]]
"""Each decoration's name, with the words of its parameters."""

VARIABLES = ("OpVariable", "OpUntypedVariableKHR")
EXTENDED = ("OpExtInst", "OpExtInstWithForwardRefsKHR")
DEBUG_INFO = "NonSemantic.Shader.DebugInfo"
"""Its name in a module ends in a version. Later versions only add instructions."""
MAX_GROUP_DECORATIONS = 1 << 20


@dataclass(frozen=True)
class EntryPoint:
    name: str
    model: str
    function: int
    interface: tuple[int, ...]
    modes: Mapping[str, list[tuple[int, ...]]]
    """The operands of each execution mode. Some modes are given several times, once for each width."""


@dataclass(frozen=True)
class Block:
    label: int
    instructions: tuple[Instruction, ...]
    """From after the OpLabel to the terminator."""


@dataclass(frozen=True, eq=False)
class Function:
    definition: Instruction
    parameters: tuple[Instruction, ...]
    body: tuple[Instruction, ...] = field(repr=False)
    """From the first OpLabel to before the OpFunctionEnd."""

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        starts = [index for index, each in enumerate(self.body) if each.op == "OpLabel"]
        ends = [*starts[1:], len(self.body)]
        return tuple(Block(self.body[at].id, self.body[at + 1 : end]) for at, end in zip(starts, ends, strict=False))


@dataclass(frozen=True, eq=False)
class Module:
    header: Header
    instructions: tuple[Instruction, ...] = field(repr=False)

    @staticmethod
    def parse(code: bytes) -> "Module":
        header, instructions = binary.decode(code)
        module = Module(header, tuple(_find_unknown_results(instructions, header.bound)))
        if len(module.definitions) != sum(1 for each in module.instructions if each.id):
            raise SpirvError("the shader defines an id twice")
        if not module.functions:
            raise SpirvError("the shader has no function; is it cut short?")
        return module

    def to_bytes(self) -> bytes:
        """The module in little-endian words, whatever order it was parsed from."""
        return binary.encode(self.header, self.instructions)

    def definition(self, id: int) -> Instruction:
        try:
            return self.definitions[id]
        except KeyError:
            raise SpirvError(f"the shader uses %{id} and does not define it") from None

    def function(self, id: int) -> Function:
        if id not in self.functions:
            raise SpirvError(f"the shader uses %{id} as a function, which it is not")
        return self.functions[id]

    def entry_point(self, name: str) -> EntryPoint:
        """The compute entry point of this name. Other stages may share the name."""
        for each in self.entry_points:
            if (each.name, each.model) == (name, "GLCompute"):
                return each
        known = [
            f"{each.name!r}{'' if each.model == 'GLCompute' else f' ({each.model})'}" for each in self.entry_points
        ]
        raise TraceError(f"the shader has no compute entry point {name!r}; it has {', '.join(known) or 'none'}")

    def decorations(self, id: int, member: int | None = None) -> Decorations:
        return self._decorations.get((id, member), {})

    def decoration(self, name: str, id: int, member: int | None = None) -> int | None:
        """The parameter of a decoration that has one."""
        words = self.decorations(id, member).get(name)
        if words == ():
            raise SpirvError(f"the shader's decoration {name} of %{id} lacks its value")
        return words[0] if words else None

    def name(self, id: int, member: int | None = None) -> str:
        """The debug name, or nothing."""
        return self._names.get((id, member), "")

    def string(self, id: int) -> str:
        """The text of an OpString, or nothing."""
        return self._strings.get(id, "")

    def extended_name(self, instruction: Instruction) -> tuple[str, str]:
        """The set and the name of an OpExtInst, such as ("GLSL.std.450", "Exp")."""
        instruction_set, number = self._imports.get(instruction.set, ""), instruction.instruction
        return instruction_set, grammar.extended_names(instruction_set).get(number) or f"#{number}"

    def inner_operation(self, instruction: Instruction) -> Instruction:
        """The instruction that an OpSpecConstantOp stands for."""
        number, *words = instruction.operands
        opcode = grammar.numbered(number & 0xFFFF)
        if len(words) < max(opcode.required, 1):
            raise SpirvError(f"the shader's {instruction} lacks operands for {opcode.name}")
        return Instruction(opcode.name, instruction.type, instruction.id, tuple(words))

    def is_non_semantic(self, instruction: Instruction) -> bool:
        """Whether an instruction only carries debug information."""
        if instruction.op in EXTENDED:
            return self._imports.get(instruction.set, "").startswith("NonSemantic.")
        return instruction.op in ("OpLine", "OpNoLine", "OpNop")

    def operand_kinds(self, instruction: Instruction) -> list[str]:
        """The grammar's kind for each word of the operands. Those of ids start with "Id"."""
        case_words = 1
        if instruction.op == "OpSwitch":
            selector = self.definition(self.definition(instruction.selector).type)
            case_words = 2 if selector.op == "OpTypeInt" and selector.width > 32 else 1
        return grammar.operand_kinds(instruction.op, instruction.operands, case_words)

    def used_ids(self, instruction: Instruction) -> list[int]:
        """The operands that are ids, and those that may be since the grammar does not know them."""
        pairs = zip(instruction.operands, self.operand_kinds(instruction), strict=True)
        return [word for word, kind in pairs if kind.startswith(("Id", grammar.UNKNOWN))]

    def declared(self, *ops: str) -> Iterator[Instruction]:
        """The instructions of these kinds that stand before the functions."""
        return (each for op in ops for each in self._declared.get(op, ()))

    @cached_property
    def definitions(self) -> Mapping[int, Instruction]:
        return {each.id: each for each in self.instructions if each.id}

    @cached_property
    def preamble(self) -> tuple[Instruction, ...]:
        """All that stands before the first function."""
        ops = (index for index, each in enumerate(self.instructions) if each.op == "OpFunction")
        return self.instructions[: next(ops, None)]

    @cached_property
    def functions(self) -> Mapping[int, Function]:
        limits = [index for index, each in enumerate(self.instructions) if each.op in ("OpFunction", "OpFunctionEnd")]
        if [self.instructions[index].op for index in limits] != ["OpFunction", "OpFunctionEnd"] * (len(limits) // 2):
            raise SpirvError("a function of the shader has no end, or no start; is it cut short?")
        found = {}
        for start, end in zip(limits[::2], limits[1::2], strict=True):
            body = next((index for index in range(start, end) if self.instructions[index].op == "OpLabel"), end)
            parameters = tuple(each for each in self.instructions[start:body] if each.op == "OpFunctionParameter")
            definition = self.instructions[start]
            found[definition.id] = Function(definition, parameters, self.instructions[body:end])
        return found

    @cached_property
    def capabilities(self) -> frozenset[str]:
        return frozenset(grammar.name_of("Capability", each.capability) for each in self.declared("OpCapability"))

    @cached_property
    def extensions(self) -> frozenset[str]:
        return frozenset(each.name for each in self.declared("OpExtension"))

    @cached_property
    def entry_points(self) -> tuple[EntryPoint, ...]:
        modes: dict[int, dict[str, list[tuple[int, ...]]]] = {}
        for each in self.declared("OpExecutionMode", "OpExecutionModeId"):
            name = grammar.name_of("ExecutionMode", each.mode)
            modes.setdefault(each.entry_point, {}).setdefault(name, []).append(each.parameters("mode"))
        found = []
        for each in self.declared("OpEntryPoint"):
            model, function = grammar.name_of("ExecutionModel", each.execution_model), each.entry_point
            found.append(EntryPoint(each.name, model, function, each.interface, modes.get(function, {})))
        return tuple(found)

    @cached_property
    def _declared(self) -> Mapping[str, list[Instruction]]:
        found: dict[str, list[Instruction]] = {}
        for each in self.preamble:
            found.setdefault(each.op, []).append(each)
        return found

    @cached_property
    def _imports(self) -> Mapping[int, str]:
        names = {each.id: each.name for each in self.declared("OpExtInstImport")}
        return {id: DEBUG_INFO if name.startswith(DEBUG_INFO) else name for id, name in names.items()}

    @cached_property
    def _strings(self) -> Mapping[int, str]:
        return {each.id: each.string() for each in self.declared("OpString")}

    @cached_property
    def _names(self) -> Mapping[tuple[int, int | None], str]:
        found: dict[tuple[int, int | None], str] = {}
        found.update(((each.target, None), each.name) for each in self.declared("OpName"))
        found.update(((each.type_, each.member), each.name) for each in self.declared("OpMemberName"))
        return found

    @cached_property
    def _decorations(self) -> Mapping[tuple[int, int | None], Decorations]:
        found: dict[tuple[int, int | None], dict[str, tuple[int, ...]]] = {}

        def add(target: int, member: int | None, decoration: int, *parameters: int) -> None:
            found.setdefault((target, member), {})[grammar.name_of("Decoration", decoration)] = parameters

        for each in self.declared("OpDecorate", "OpDecorateId", "OpDecorateString"):
            add(each.target, None, *each.operands[1:])
        for each in self.declared("OpMemberDecorate", "OpMemberDecorateString"):
            add(*each.operands)
        applied = 0
        for each in self.declared("OpGroupDecorate", "OpGroupMemberDecorate"):
            group, rest = found.get((each.decoration_group, None), {}), each.targets
            applied += len(rest) * max(len(group), 1)
            if applied > MAX_GROUP_DECORATIONS:
                raise SpirvError(f"the shader's decoration groups apply over {MAX_GROUP_DECORATIONS} decorations")
            members: Sequence[int | None] = [None] * len(rest) if each.op == "OpGroupDecorate" else rest[1::2]
            for target in zip(rest if each.op == "OpGroupDecorate" else rest[::2], members, strict=False):
                found.setdefault(target, {}).update(group)
        return found


def _find_unknown_results(instructions: list[Instruction], bound: int) -> list[Instruction]:
    """Give instructions that are newer than the grammar their results, so that the ids are not left dangling.

    A result is the first word, or the second after a type, and nothing else defines it.
    """
    unknown = [index for index, each in enumerate(instructions) if each.op not in grammar.BY_NAME]
    if not unknown:
        return instructions
    untyped = {each.id for each in instructions if each.id and not each.type}
    defined = {each.id for each in instructions}
    for index in unknown:
        op, _, _, words = instructions[index]
        if len(words) > 1 and words[0] in untyped and words[1] not in defined and 0 < words[1] < bound:
            instructions[index] = Instruction(op, words[0], words[1], words[2:])
        elif words and words[0] not in defined and 0 < words[0] < bound:
            instructions[index] = Instruction(op, 0, words[0], words[1:])
            untyped.add(words[0])
        defined.add(instructions[index].id)
    return instructions
