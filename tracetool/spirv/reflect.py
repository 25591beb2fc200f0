"""Reflects an entry point: its bindings and their access, its workgroup size, and the features that it needs."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from tracetool.errors import SpirvError
from tracetool.spirv import types
from tracetool.spirv.binary import Instruction
from tracetool.spirv.image_types import binding_kind, handle_kind, image_type
from tracetool.spirv.module import Module
from tracetool.spirv.reflection_model import (
    DescriptorKind,
    ImageType,
    MatrixProduct,
    MatrixType,
    Reflection,
    ShaderBinding,
    SpecConstant,
)
from tracetool.spirv.specialize import Specialized, held_type
from tracetool.spirv.usage import Usage, element_of, saturates, signs_of, storage_of, usage_of

DESCRIPTOR_STORAGE = ("StorageBuffer", "Uniform", "UniformConstant")


def reflect(module: Module, entry: str, specialization: Mapping[int, int]) -> Reflection:
    """Describes a compute entry point. `specialization` holds bits by constant id."""
    entry_point = module.entry_point(entry)
    usage = usage_of(module, entry_point.function)
    # Where a size depends on an invocation's share of a matrix, the least share refuses no device wrongly.
    specialized = Specialized.without_device(module, specialization)
    matrices = (_matrix(specialized.type(id)) for id in usage.matrices)
    products = (_product(specialized, each) for each in usage.products)
    return Reflection(
        version=module.header.version,
        capabilities=module.capabilities,
        extensions=module.extensions,
        workgroup_size=specialized.workgroup_size(entry_point),
        resources=_resources(specialized, usage),
        push_constant_size=max((each.size for each in _types_in("PushConstant", specialized, usage)), default=0),
        shared_size=_shared_size(specialized, usage),
        matrices=tuple(dict.fromkeys(filter(None, matrices))),
        products=tuple(dict.fromkeys(filter(None, products))),
        reads_addresses=any(not each.writes for each in usage.addressed),
        writes_addresses=any(each.writes for each in usage.addressed),
        addressed_type=element_of(usage.addressed),
    )


@lru_cache(maxsize=128)
def spec_constants(module: Module) -> Mapping[int, SpecConstant]:
    """The specialization constants by their ids. Where several share an id, the first stands for them."""
    defaults = Specialized(module, {})
    found: dict[int, SpecConstant] = {}
    for each in module.declared("OpSpecConstant", "OpSpecConstantTrue", "OpSpecConstantFalse"):
        id = module.decoration("SpecId", each.id)
        if id is None:
            continue
        type = defaults.type(each.type)
        element = type.element if isinstance(type, types.Scalar) else None
        constant = SpecConstant(id, module.name(each.id), element, defaults.integer(each.id))
        if id not in found or (constant.name and not found[id].name and constant.type == found[id].type):
            found[id] = constant
    return dict(sorted(found.items()))


def private_size(module: Module, entry: str, specialization: Mapping[int, int]) -> int:
    """The bytes of an invocation's own arrays and structs. Matrices, which invocations share, do not count."""
    functions = usage_of(module, module.entry_point(entry).function).functions
    variables = [each for each in module.declared("OpVariable") if storage_of(each) == "Private"]
    variables += [each for one in functions for each in one.blocks[0].instructions if each.op == "OpVariable"]
    specialized, total = Specialized.without_device(module, specialization), 0
    for id, count in Counter(held_type(module, each) for each in variables).items():
        if module.definition(id).op in ("OpTypeArray", "OpTypeStruct"):
            item = type = specialized.type(id)
            while isinstance(item, types.Array):
                item = item.item
            total += 0 if isinstance(item, types.CooperativeMatrix) else count * type.size
    return total


def binding_of(module: Module, variable: int) -> tuple[int, int]:
    """A descriptor variable's set and binding."""
    binding = module.decoration("Binding", variable)
    if binding is None:
        raise SpirvError(f"the shader's resource {module.name(variable) or f'%{variable}'!r} has no binding")
    return module.decoration("DescriptorSet", variable) or 0, binding


def _resources(specialized: Specialized, usage: Usage) -> tuple[ShaderBinding, ...]:
    module = specialized.module
    bindings: dict[tuple[int, int], list[int]] = {}
    for id in usage.variables:
        if storage_of(module.definition(id)) in DESCRIPTOR_STORAGE:
            bindings.setdefault(binding_of(module, id), []).append(id)
    return tuple(_resource(specialized, usage, *place, bindings[place]) for place in sorted(bindings))


def _resource(specialized: Specialized, usage: Usage, set: int, binding: int, variables: list[int]) -> ShaderBinding:
    accesses = [access for id in variables for access in usage.variables[id]]
    main = max(variables, key=lambda id: any(access.writes for access in usage.variables[id]))
    described = {id: describe_variable(specialized, id) for id in variables}
    names, kinds, counts, images = zip(*described.values(), strict=True)
    return ShaderBinding(
        set,
        binding,
        names[variables.index(main)],
        kind=binding_kind(kinds),
        count=None if None in counts else max(count or 0 for count in counts),
        type=element_of(accesses) if accesses else usage.declared_elements[main],
        reads=any(not access.writes for access in accesses),
        writes=any(access.writes for access in accesses),
        images=tuple(dict.fromkeys(filter(None, images))),
        has_atomics=any(access.texels == "atomic" for access in accesses),
        is_filtered=any(access.texels == "filtered" for access in accesses),
    )


def describe_variable(
    specialized: Specialized, variable: int
) -> tuple[str, DescriptorKind, int | None, ImageType | None]:
    """A variable's name, the kind of its descriptors, their number, and their type if they are images."""
    module = specialized.module
    type = specialized.variable_type(variable)
    count: int | None = 1
    while isinstance(type, types.Array | types.RuntimeArray):
        count = None if count is None or isinstance(type, types.RuntimeArray) else count * type.length
        type = type.item
    block = type.id if type else 0

    storage = storage_of(module.definition(variable))
    kind: DescriptorKind
    image = None
    if storage == "StorageBuffer" or "BufferBlock" in module.decorations(block):
        kind = "storage"
    elif storage == "Uniform":
        kind = "uniform"
    elif isinstance(type, types.Opaque):
        kind, image = handle_kind(module, type.definition), image_type(module, type.definition)
    else:
        kind = "other"

    # A block without a name of its own is known in the source by its members.
    only_member = module.name(block, 0) if isinstance(type, types.Struct) and len(type.members) == 1 else ""
    return module.name(variable) or only_member or module.name(block), kind, count, image


def _types_in(storage: str, specialized: Specialized, usage: Usage) -> list[types.Type]:
    variables = (id for id in usage.variables if storage_of(specialized.module.definition(id)) == storage)
    return [type for id in variables if (type := specialized.variable_type(id))]


def _shared_size(specialized: Specialized, usage: Usage) -> int:
    """Blocks all start at the same address. Other variables lie one after another."""
    overlaid = separate = 0
    for type in _types_in("Workgroup", specialized, usage):
        if "Block" in specialized.module.decorations(type.id):
            overlaid = max(overlaid, type.size)
        else:
            separate += types.align(type.size, type.alignment)
    return overlaid + separate


def _matrix(type: types.Type) -> MatrixType | None:
    if isinstance(type, types.CooperativeMatrix):
        return MatrixType(type.item.element, type.rows, type.columns, type.use, type.scope)
    return None


def _product(specialized: Specialized, instruction: Instruction) -> MatrixProduct | None:
    """None where a type is newer than this code. Its capability then keeps devices from running it unawares."""
    found = [specialized.type_of(id) for id in (instruction.a, instruction.b, instruction.c, instruction.id)]
    if any(not isinstance(each, types.CooperativeMatrix | types.Opaque) for each in found):
        raise SpirvError(f"the shader's {instruction} has an operand that is no cooperative matrix")
    matrices = [each for each in found if isinstance(each, types.CooperativeMatrix)]
    if len(matrices) < 4:
        return None
    elements = [each.item.element for each in matrices]
    a, b, c, result = map(types.with_sign, elements, signs_of(specialized.module, instruction))
    m, n, k = matrices[0].rows, matrices[1].columns, matrices[0].columns
    return MatrixProduct(m, n, k, a, b, c, result, saturates(instruction), matrices[0].scope)
