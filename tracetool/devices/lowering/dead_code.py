"""The first pass: it leaves one entry point, without debug information or code that its specialization rules out.

Real kernels choose among many variants by specialization constants. What a dead variant holds must neither be refused
nor cost barriers.
"""

from collections import defaultdict
from contextlib import suppress

from tracetool.devices.lowering.cleanup import clean_up, is_annotation
from tracetool.devices.lowering.rewriter import cannot_lower, capability_of, decoration_of
from tracetool.devices.lowering.target import Target
from tracetool.errors import SpirvError, UnsupportedError
from tracetool.spirv import constants, grammar, types
from tracetool.spirv.binary import Instruction
from tracetool.spirv.control import MERGES, cases_of, closure, structured_order, successors
from tracetool.spirv.module import VARIABLES, Block, Function, Module
from tracetool.spirv.specialize import Specialized
from tracetool.spirv.unrolling import rolled
from tracetool.spirv.workgroup_size import is_local_size, local_size

_DEBUG_EXTENSIONS = ("SPV_KHR_non_semantic_info", "SPV_KHR_relaxed_extended_instruction")
_MODES = ("OpExecutionMode", "OpExecutionModeId")
_UNIFORM = ("Uniform", "UniformId")
"""These promises are about the kernel's subgroups and control flow, which lowering changes."""


def remove_dead_code(module: Module, target: Target) -> Module:
    for each in module.declared("OpGroupDecorate", "OpGroupMemberDecorate"):
        raise cannot_lower(each)
    values = Specialized(module, dict(target.specialization))
    entry = module.entry_point(target.entry).function
    reached, code, used = [entry], list[Instruction](), set[int]()
    for id in reached:
        instructions = _Pruner(values, module.function(id)).instructions()
        code += map(rolled, instructions) if target.rolls_loops else instructions
        for each in instructions:
            ids = module.used_ids(each)
            used.update(ids, [each.type])
            reached += (callee for callee in set(ids) if callee in module.functions and callee not in reached)

    preamble = [each for each in module.preamble if _is_kept(module, each, entry)]
    for each in preamble:
        if each.op in (*_MODES, "OpDecorateId"):
            used.update(module.used_ids(each)[1:])
    live = _with_dependencies(module, used)
    kept = []
    for each in preamble:
        declared = each.pointer_type if each.op == "OpTypeForwardPointer" else each.id
        if not declared or declared in live:
            kept.append(each)
        if each.op == "OpEntryPoint":
            kept.append(local_size(entry, target.workgroup_size))
    return clean_up(Module(module.header, (*kept, *code)))


def _is_kept(module: Module, declaration: Instruction, entry: int) -> bool:
    if declaration.op == "OpEntryPoint":
        wanted = grammar.value_of("ExecutionModel", "GLCompute"), entry
        fitting = (
            each for each in module.declared("OpEntryPoint") if (each.execution_model, each.entry_point) == wanted
        )
        return next(fitting) is declaration
    if declaration.op in _MODES:
        return declaration.entry_point == entry and not is_local_size(declaration)
    if decoration_of(declaration) == "BuiltIn":
        return grammar.name_of("BuiltIn", *declaration.parameters("decoration")) != "WorkgroupSize"
    if is_annotation(declaration) and grammar.name_of("Decoration", declaration.decoration) in _UNIFORM:
        return False
    is_debug = grammar.opcode(declaration.op).category == "Debug" or module.is_non_semantic(declaration)
    return is_annotation(declaration) or not (is_debug or capability_of(declaration) in _DEBUG_EXTENSIONS)


def _with_dependencies(module: Module, used: set[int]) -> set[int]:
    needs = {each.id: {each.type, *module.used_ids(each)} for each in module.preamble if each.id}
    return set(closure(used, lambda id: needs.get(id, ())))


class _Pruner:
    """Empties the blocks that cannot run. They keep their branches, so the control flow stays structured."""

    def __init__(self, values: Specialized, function: Function) -> None:
        self.values, self.module, self.function = values, values.module, function
        self.known: dict[int, int] = {}
        self.arrivals: dict[int, set[int]] = defaultdict(set)
        """For each block that can run, the blocks from which it can be entered."""

    def instructions(self) -> list[Instruction]:
        module, function = self.module, self.function
        blocks = [self._without_debug(block) for block in structured_order(module, function)]
        self.arrivals[blocks[0].label].add(0)
        for block in blocks:
            if block.label in self.arrivals:
                self._run(block)

        body = []
        for block in map(self._without_debug, function.blocks):
            body.append(Instruction("OpLabel", 0, block.label))
            *inner, last = block.instructions
            if block.label not in self.arrivals:
                inner = [each if each.op in MERGES else Instruction("OpUndef", each.type, each.id) for each in inner]
            body += (*inner, last)
        used = {id for each in body for id in module.used_ids(each)}
        needed = [each for each in body if each.op not in ("OpUndef", *VARIABLES) or each.id in used]
        return [function.definition, *function.parameters, *needed, Instruction("OpFunctionEnd")]

    def _without_debug(self, block: Block) -> Block:
        return Block(block.label, tuple(each for each in block.instructions if not self.module.is_non_semantic(each)))

    def _run(self, block: Block) -> None:
        is_loop = any(each.op == "OpLoopMerge" for each in block.instructions[-2:])
        for each in block.instructions:
            if each.op != "OpPhi":
                self._compute(each)
            elif not is_loop:
                pairs = zip(each.incoming[::2], each.incoming[1::2], strict=True)
                incoming = {self._value(value) for value, parent in pairs if parent in self.arrivals[block.label]}
                if len(incoming) == 1 and (only := incoming.pop()) is not None:
                    self.known[each.id] = only
        targets, last = successors(self.module, block), block.instructions[-1]
        if last.op == "OpSwitch" and (selector := self._value(last.selector)) is not None:
            targets = [dict(cases_of(self.module, last)).get(selector, last.default)]
        elif last.op == "OpBranchConditional" and (condition := self._value(last.condition)) is not None:
            targets = [last.true_label if condition else last.false_label]
        for label in targets:
            self.arrivals[label].add(block.label)

    def _compute(self, instruction: Instruction) -> None:
        if grammar.opcode(instruction.op).category not in ("Relational_and_Logical", "Arithmetic", "Bit"):
            return
        numbers = [self._value(id) for id in self.module.used_ids(instruction)]
        if None in numbers:
            return
        with suppress(SpirvError):  # It is no operation that constants can have.
            typed = zip(map(self.values.type_of, instruction.operands), numbers, strict=False)
            arguments = [(type, number or 0) for type, number in typed]
            result = constants.compute(instruction.op, self.values.type(instruction.type), arguments)
            self.known[instruction.id] = constants.scalar(result)

    def _value(self, id: int) -> int | None:
        if self.module.definition(id).op.startswith(("OpConstant", "OpSpecConstant")):
            with suppress(SpirvError, UnsupportedError):  # Only the device can compute it.
                if isinstance(self.values.type_of(id), types.Scalar | types.Bool):
                    return self.values.integer(id)
        return self.known.get(id)
