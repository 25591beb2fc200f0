"""Finds the variables that each logical pointer may point into."""

from collections import defaultdict

from tracetool.spirv.module import VARIABLES, Module
from tracetool.spirv.usage import CHAINS

POINTER_MOVES = ("OpCopyObject", "OpSelect", "OpPhi", "OpFunctionCall", "OpReturnValue", "OpUndef")


def roots_of(module: Module, places: set[int]) -> dict[int, set[int]]:
    """For each pointer of these types, the variables that it may point into. 0 stands for all that were stored."""
    edges: list[tuple[int, int]] = []
    for function in module.functions.values():
        for each in function.body:
            used = [id for id in module.used_ids(each) if module.definition(id).type in places]
            if each.op == "OpFunctionCall":
                parameters = (parameter.id for parameter in module.function(each.function).parameters)
                edges += [*zip(parameters, each.arguments, strict=True), (each.id, each.function)]
            elif each.op == "OpReturnValue":
                edges.append((function.definition.id, each.value))
            elif each.type in places and (each.op in CHAINS or each.op in POINTER_MOVES):
                edges += ((each.id, id) for id in used)
            elif each.type in places:
                edges.append((each.id, 0))
            if each.op == "OpStore" or each.op in VARIABLES or each.op.startswith("OpComposite"):
                edges += ((0, id) for id in used if each.op != "OpStore" or id == each.object)
    roots = defaultdict(set, {each.id: {each.id} for each in module.declared(*VARIABLES) if each.type in places})
    edges += ((0, each.initializer) for each in module.declared("OpVariable") if each.initializer)
    while news := [(id, source) for id, source in edges if not roots[source] <= roots[id]]:
        for id, source in news:
            roots[id] |= roots[source]
    return roots
