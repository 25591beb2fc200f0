"""The faults that make a module malformed rather than merely invalid. A driver would take the blame for them.

Applications ship modules that fail spirv-val and run all the same, so no more than this is asked of one.
"""

from tracetool.errors import SpirvError
from tracetool.spirv import grammar
from tracetool.spirv.module import Module

_TERMINATORS: tuple[str, ...] = ("OpBranch", "OpSwitch", "OpReturn", "OpUnreachable", "Op#")
_TERMINATORS += ("OpKill", "OpTerminate", "OpAbort", "OpIgnoreIntersection", "OpEmitMeshTasks")
"""The starts of their names, with those of the other stages that may share a module."""


def check_structure(module: Module) -> None:
    _check_ids(module)
    for function in module.functions.values():
        if not function.blocks:
            raise SpirvError(f"the shader's function %{function.definition.id} has no block")
        for block in function.blocks:
            last = next((each for each in reversed(block.instructions) if not module.is_non_semantic(each)), None)
            if last is None or not last.op.startswith(_TERMINATORS):
                raise SpirvError(f"the shader's block %{block.label} ends without a branch or a return")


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
