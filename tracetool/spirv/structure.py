"""The faults that make a module malformed rather than merely invalid. A driver would take the blame for them.

Applications ship modules that fail spirv-val and run all the same, so no more than this is asked of one.
"""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from tracetool.errors import SpirvError
from tracetool.spirv import grammar
from tracetool.spirv.control import targets_of, terminator
from tracetool.spirv.module import Function, Module

MAX_INLINED = 1 << 22
"""Instructions. No module of the largest size has as many before its calls are inlined."""

_TERMINATORS: tuple[str, ...] = ("OpBranch", "OpSwitch", "OpReturn", "OpUnreachable", "Op#")
_TERMINATORS += ("OpKill", "OpTerminate", "OpAbort", "OpIgnoreIntersection", "OpEmitMeshTasks")
"""The starts of their names, with those of the other stages that may share a module."""


def check_structure(module: Module) -> None:
    _check_ids(module)
    for id in {each.type for each in module.instructions} & module.definitions.keys():
        if not module.definitions[id].op.startswith(("OpType", "Op#")):
            raise SpirvError(f"the shader uses {module.definitions[id]} as a type")
    for function in module.functions.values():
        if not function.blocks:
            raise SpirvError(f"the shader's function %{function.definition.id} has no block")
        labels = {block.label for block in function.blocks}
        for block in function.blocks:
            last = terminator(module, block)
            if not last.op.startswith(_TERMINATORS):
                raise SpirvError(f"the shader's block %{block.label} ends without a branch or a return")
            for label in set(targets_of(module, last)) - labels:
                raise SpirvError(f"the shader branches to %{label}, which is no block of the function")


def check_calls(module: Module, functions: Iterable[Function]) -> None:
    """Refuses recursion, and calls that multiply. Drivers inline every call, and take memory until that is done."""
    sizes, callees = {}, {}
    for function in functions:
        sizes[function.definition.id] = len(function.body)
        called = (module.function(each.function) for each in function.body if each.op == "OpFunctionCall")
        callees[function.definition.id] = [each.definition.id for each in called]
    try:
        for id in TopologicalSorter(callees).static_order():
            sizes[id] += sum(sizes[callee] for callee in callees[id])
            if sizes[id] > MAX_INLINED:
                raise SpirvError(f"with its calls inlined, the shader passes the limit of {MAX_INLINED:,} instructions")
    except CycleError as cycle:
        raise SpirvError(f"the shader's function %{cycle.args[1][0]} is recursive, which Vulkan forbids") from None


def _check_ids(module: Module) -> None:
    defined = {0, *module.definitions}
    start = len(module.preamble)
    for each in (*(each for each in module.preamble if each.id), *module.instructions[start:]):
        # Most literals are small enough to pass for ids too, which spares a look at the grammar.
        if each.type in defined and defined.issuperset(each.operands):
            continue
        if each.op in grammar.BY_NAME and not module.is_non_semantic(each):
            kinds = zip(each.operands, module.operand_kinds(each), strict=True)
            for id in (each.type, *(word for word, kind in kinds if kind.startswith("Id"))):
                if id not in defined:
                    raise SpirvError(f"the shader uses %{id} and does not define it")
