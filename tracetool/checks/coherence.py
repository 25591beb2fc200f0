"""`not-coherent`: an invocation reads from a buffer or image what another wrote, and a cache may hide that from it."""

from tracetool.checks.base import Check, ObservedRun, address_of
from tracetool.reference import Site
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module
from tracetool.spirv.moves import chain_of, moves_of
from tracetool.spirv.types import PHYSICAL
from tracetool.spirv.usage import LOADS, STORES, storage_of
from tracetool.verdict.blame import BlameRule
from tracetool.verdict.reach import MarkAccesses

_COHERENT = {"Coherent", "Volatile"}
_MASKS = {"MemoryAccess", "MemoryAccess?"}
_MOST_CALLS, _DEEPEST_CALL = 16, 4
WITHIN_WORKGROUP = ("Workgroup", "Subgroup", "Invocation")


class Coherence(Check):
    kind, rank = "not-coherent", 65
    rule = BlameRule(
        "an exchange through memory that is not coherent",
        fix="Declare the buffer or image `coherent` (`globallycoherent` in HLSL and Slang), or exchange the values "
        "through shared memory. A barrier alone does not make one invocation's stores visible to another.",
    )

    def conclude(self, run: ObservedRun) -> None:
        raced = {each.site for race in run.races.races.values() for each in (race.earlier, race.later)}
        for site, exchange in run.races.exchanges.items():
            store, load = exchange.earlier, exchange.later
            if site in raced:
                continue
            is_far = store.invocation.group != load.invocation.group
            sides = ((store.site, "Available", "store"), (site, "Visible", "load"))
            lacking = [name for at, need, name in sides if not _is_coherent(self.module, at, need, is_far=is_far)]
            if lacking:
                address = address_of(exchange.region, exchange.offset)
                which = "neither access is" if len(lacking) == 2 else f"the {lacking[0]} is not"
                message = (
                    f"reads {address}, which {store.invocation} writes at {self.locate(store.site)}, and {which} "
                    f"coherent{' between workgroups' if is_far else ''}, so it may see the old value"
                )
                self.report(site, message, load.invocation, address)
        sites = set(self.found)
        self.follow(MarkAccesses(lambda access: access.active if access.site in sites else None))


def _is_coherent(module: Module, site: Site, need: str, *, is_far: bool) -> bool:
    """True also where that cannot be told. `need` is "Available" for a store, and "Visible" for a load."""
    access = site.instruction
    if access.op in ("OpImageRead", "OpImageWrite"):
        return _is_texel_coherent(module, access, need)
    if access.op.startswith("OpAtomic") or access.op not in LOADS | STORES:
        return True
    name = next((name for name, (kind, _) in grammar.named_operands(access.op).items() if kind in _MASKS), None)
    flags = {each.removesuffix("KHR") for each in grammar.flags_of("MemoryAccess", getattr(access, name or "", 0) or 0)}
    if "Volatile" in flags:
        return True
    if "VulkanMemoryModel" not in module.capabilities:
        return _is_declared_coherent(module, access.pointer)
    if "NonPrivatePointer" not in flags:
        return False
    if name and f"MakePointer{need}" in flags:
        scope = module.definition(access.parameters(name)[-1])
        if not (is_far and scope.op == "OpConstant" and grammar.name_of("Scope", scope.value) in WITHIN_WORKGROUP):
            return True
    return any(_may_have_semantics(module, each, f"Make{need}") for each in module.instructions)


def _is_texel_coherent(module: Module, access: Instruction, need: str) -> bool:
    if "VulkanMemoryModel" not in module.capabilities:
        load = module.definition(access.image)
        return load.op != "OpLoad" or _is_declared_coherent(module, load.pointer)
    flags = {each.removesuffix("KHR") for each in grammar.flags_of("ImageOperands", access.image_operands or 0)}
    if flags & {"VolatileTexel", f"MakeTexel{need}"}:
        return True
    has_semantics = any(_may_have_semantics(module, each, f"Make{need}") for each in module.instructions)
    return "NonPrivateTexel" in flags and has_semantics


def _is_declared_coherent(module: Module, pointer: int, later: tuple[Instruction, ...] = (), depth: int = 0) -> bool:
    """`later` are the access chains that a called function applies to the pointer, last first."""
    *chains, root = *later, *chain_of(module, pointer)
    type = module.definition(root.type)
    is_logical = type.op == "OpTypePointer" and storage_of(type) != PHYSICAL
    if root.op == "OpFunctionParameter" and is_logical and not _COHERENT & module.decorations(root.id).keys():
        # Which call this is cannot be told, so one coherent argument is enough.
        arguments = list(moves_of(module).sources(root) or ())[: _MOST_CALLS + 1]
        if not arguments or len(arguments) > _MOST_CALLS or depth == _DEEPEST_CALL:
            return True
        return any(_is_declared_coherent(module, each, tuple(chains), depth + 1) for each in arguments)
    is_known = root.op == "OpVariable" or (chains and "Physical" in grammar.name_of("StorageClass", type.storage_class))
    if not is_known or type.op != "OpTypePointer" or _COHERENT & module.decorations(root.id).keys():
        return True
    type = module.definition(type.type_)
    for index in (index for chain in reversed(chains) for index in chain.indexes):
        member = module.definition(index).value if type.op == "OpTypeStruct" else 0
        if type.op == "OpTypeStruct" and _COHERENT & module.decorations(type.id, member).keys():
            return True
        type = module.definition(type.operands[member])
    return False


def _may_have_semantics(module: Module, instruction: Instruction, flag: str) -> bool:
    if "Barrier" not in instruction.op and not instruction.op.startswith("OpAtomic"):
        return False
    pairs = zip(instruction.operands, module.operand_kinds(instruction), strict=True)
    semantics = [module.definition(id) for id, kind in pairs if kind == "IdMemorySemantics"]
    bit = grammar.value_of("MemorySemantics", flag)
    return any(each.op != "OpConstant" or each.value & bit for each in semantics)
