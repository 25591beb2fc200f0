"""Writes a dispatch as an Amber script, where Amber's language can say all of it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.devices.vulkan.placement import descriptor_counts
from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.errors import UnsupportedError
from tracetool.spirv.disassembly import disassemble
from tracetool.spirv.reflect import spec_constants
from tracetool.spirv.subgroups import depends_on_subgroups
from tracetool.spirv.workgroup_size import with_literal_size
from tracetool.trace.limits import DEFAULT_TIMEOUT
from tracetool.trace.model import Dispatch, Kernel, Shader
from tracetool.verdict.views import as_numbers
from tracetool.workflows.export.expectations import Expectation, ExportedDispatch
from tracetool.workflows.export.layout import lay_out
from tracetool.workflows.export.requirements import requirements_of

FILES = ("reproduce*.amber", "memory-*.bin")

_MOST_BYTES = 16 << 20
_PER_LINE = 16
_GROUPS = {
    "VariablePointerFeatures": "variablePointers variablePointersStorageBuffer",
    "Float16Int8Features": "shaderFloat16 shaderInt8",
    "VulkanMemoryModelFeatures": "vulkanMemoryModel vulkanMemoryModelDeviceScope",
    "CooperativeMatrixFeaturesKHR": "cooperativeMatrix",
    "ZeroInitializeWorkgroupMemoryFeatures": "shaderZeroInitializeWorkgroupMemory",
    "Storage8BitFeatures": "storageBuffer8BitAccess uniformAndStorageBuffer8BitAccess storagePushConstant8",
    "Storage16BitFeatures": "storageBuffer16BitAccess uniformAndStorageBuffer16BitAccess storagePushConstant16",
    "SubgroupSizeControl": "subgroupSizeControl computeFullSubgroups",
    "ShaderSubgroupExtendedTypesFeatures": "shaderSubgroupExtendedTypes",
}
_FEATURES = {name: f"{group}.{name}" for group, names in _GROUPS.items() for name in names.split()}
"""Amber's names for those that it can enable, beyond Vulkan 1.0's."""
_FLOATS = {"f16": "float16", "f32": "float", "f64": "double"}


def write_amber_scripts(cases: Iterable[ExportedDispatch], folder: Path, *, is_single: bool) -> None:
    for case in cases:
        try:
            text = "\n".join(_script(case, folder)) + "\n"
        except UnsupportedError as error:
            raise UnsupportedError(f"Amber cannot express dispatch {case.index}: {error}; --format c can") from None
        (folder / ("reproduce.amber" if is_single else f"reproduce-{case.index}.amber")).write_text(text, "utf-8")


def _script(case: ExportedDispatch, folder: Path) -> Iterator[str]:
    kernel, reflection = case.kernel, case.kernel.reflection
    layout = lay_out(case.dispatch, kernel)
    dispatch = layout.dispatch
    _check_expressible(dispatch, kernel)
    kernel = _without_size_ids(kernel)

    yield "#!amber"
    yield f"# Dispatch {case.index}. Run it with: amber -v 1.3 FILE"
    for product in reflection.products:
        yield f"# Amber does not ask for shapes. The result counts only where the device lists {_ascii(product)}."
    yield ""
    yield from _features(dispatch, kernel)
    yield from _shader(kernel)
    used = sorted({buffer.memory for buffer in dispatch.buffers if dispatch.resource_of(buffer)})
    expectations = {index: [each for each in case.expectations if each.view.memory == index] for index in used}
    types = {index: _buffer_type(dispatch.memories[index].size, expectations[index]) for index in used}
    for index in used:
        if layout.starts[index] % 256:
            raise UnsupportedError("it cannot bind a buffer at an offset that devices need not allow")
        file = folder / f"memory-{case.index}-{index}.bin"
        yield from _buffer(f"memory{index}", dispatch.memories[index].before.read(), types[index], file)
    if layout.push_constants.size:
        yield from _buffer("constants", layout.push_constants.view(np.uint8), ELEMENT_TYPES["u32"], folder)
    yield from _pipeline(dispatch, kernel)
    yield f"RUN pipeline {' '.join(map(str, dispatch.groups))}\n"
    for index in used:
        yield from _expectations(f"memory{index}", expectations[index], types[index])


def _check_expressible(dispatch: Dispatch, kernel: Kernel) -> None:
    if kernel.reflection.uses_addresses:
        raise UnsupportedError("it cannot put device addresses into a buffer or a push constant")
    if kernel.reflection.has_images:
        raise UnsupportedError("tracetool writes no images, samplers or texel buffers in its language")
    if any(dispatch.base_group):
        raise UnsupportedError("it has no vkCmdDispatchBase")
    if any(spec_constants(kernel.shader.module)[id].size != 4 for id, _ in kernel.specialization):
        raise UnsupportedError("it has only specialization constants of 32 bits")
    if sum(memory.size for memory in dispatch.memories) > _MOST_BYTES:
        raise UnsupportedError(f"it has over {_MOST_BYTES >> 20} MiB of data; `tracetool minimize` cuts them")
    bound = sum(1 for buffer in dispatch.buffers if buffer.size and dispatch.resource_of(buffer))
    if bound != sum(descriptor_counts(dispatch, kernel)):
        raise UnsupportedError("it has no null descriptors, and no arrays of descriptors with gaps")


def _without_size_ids(kernel: Kernel) -> Kernel:
    """Amber cannot enable maintenance4, which LocalSizeId needs. Once specialized, LocalSize says the same."""
    module = kernel.shader.module
    if "LocalSizeId" not in module.entry_point(kernel.entry).modes:
        return kernel
    code = with_literal_size(module, kernel.entry, kernel.reflection.workgroup_size).to_bytes()
    return replace(kernel, shader=Shader(code))


def _features(dispatch: Dispatch, kernel: Kernel) -> Iterator[str]:
    requirements = requirements_of(dispatch, kernel)
    yield "INSTANCE_EXTENSION VK_KHR_get_physical_device_properties2"
    yield from (f"DEVICE_EXTENSION {extension}" for extension, need in requirements.extensions if need == "required")
    names = []
    for feature in requirements.features:
        name = feature.name if feature.struct == "VkPhysicalDeviceFeatures" else _FEATURES.get(feature.name)
        if name is None and feature.need == "required":
            hint = ", which `tracetool minimize` drops if it plays no part" if "robust" in feature.name else ""
            raise UnsupportedError(f"it cannot enable {feature.name}{hint}")
        if name:
            names.append(name)
    # Sorted, since Amber loses a part of its chain of structs when it comes back to one of them.
    yield from (f"DEVICE_FEATURE {each}" for each in sorted(names))
    yield f"SET ENGINE_DATA fence_timeout_ms {DEFAULT_TIMEOUT * 1000:.0f}\n"


def _shader(kernel: Kernel) -> Iterator[str]:
    text = disassemble(kernel.shader.code)
    target = "TARGET_ENV spv{}.{}".format(*kernel.reflection.version)
    # Amber ends a shader at the first END, even in the middle of a file's name.
    if "END" in text:
        yield f"SHADER compute shader SPIRV-HEX {target}"
        yield "\n".join(" ".join(f"0x{byte:02x}" for byte in part) for part in _lines(kernel.shader.code)) + "END\n"
    else:
        yield f"SHADER compute shader SPIRV-ASM {target}\n{text}END\n"


def _buffer_type(size: int, expectations: list[Expectation]) -> ElementType:
    """Amber compares in a buffer's one type. Plain words serve unless some element has a range."""
    if all(each.is_exact for each in expectations):
        return ELEMENT_TYPES["u8" if size % 4 else "u32"]
    type = expectations[0].view.type
    if any(each.view.type != type or each.view.offset % type.size for each in expectations):
        raise UnsupportedError("it cannot compare outputs of several types in one buffer")
    if type.kind == "float" and type.name not in _FLOATS:
        raise UnsupportedError(f"it cannot compare {type} within a range")
    return type


def _buffer(name: str, content: NDArray[np.uint8], type: ElementType, file: Path) -> Iterator[str]:
    head = f"BUFFER {name} DATA_TYPE {_FLOATS.get(type.name, type.numpy_name)}"
    if not content.any():
        yield f"{head} SIZE {content.size // type.size} FILL 0\n"
    elif type.kind == "float":
        # Amber's decimal numbers do not keep every bit.
        content.tofile(file)
        yield f"{head} SIZE {content.size // type.size} FILE BINARY {file.name}\n"
    else:
        yield f"{head} DATA"
        yield from (_numbers(part) for part in _lines(content.view(type.dtype)))
        yield "END\n"


def _pipeline(dispatch: Dispatch, kernel: Kernel) -> Iterator[str]:
    reflection = kernel.reflection
    constants = "".join(f" \\\n    SPECIALIZE {id} AS uint32 {bits}" for id, bits in kernel.specialization)
    yield "PIPELINE compute pipeline"
    yield f"  ATTACH shader TYPE compute ENTRY_POINT {kernel.entry}{constants}"
    matters = depends_on_subgroups(kernel.shader.module, kernel.entry, dict(kernel.specialization))
    size = kernel.subgroup_size if matters else None
    is_full = kernel.needs_full_subgroups and reflection.workgroup_size[0] % (size or 1) == 0
    if matters and (size or is_full):
        yield "  SUBGROUP shader"
        if is_full:
            yield "    FULLY_POPULATED on"
        if size:
            yield f"    REQUIRED_SIZE {size}"
        yield "  END"
    if reflection.push_constant_size:
        yield "  BIND BUFFER constants AS push_constant"
    for resource in reflection.resources:
        bound = [each for each in dispatch.buffers if dispatch.resource_of(each) == resource]
        bound.sort(key=lambda each: each.element)
        names, offsets, sizes = (
            " ".join(map(str, column))
            for column in zip(*((f"memory{each.memory}", each.offset, each.size) for each in bound), strict=True)
        )
        yield (
            f"  BIND BUFFER{'_ARRAY' if len(bound) > 1 else ''} {names} AS {resource.kind} "
            f"DESCRIPTOR_SET {resource.set} BINDING {resource.binding} "
            f"DESCRIPTOR_OFFSET {offsets} DESCRIPTOR_RANGE {sizes}"
        )
    yield "END\n"


def _expectations(name: str, expectations: list[Expectation], type: ElementType) -> Iterator[str]:
    if not all(each.is_exact for each in expectations):
        for each in expectations:
            yield from _ranges(name, each)
    elif expectations:
        content = np.zeros(max(each.view.offset + each.view.size for each in expectations), np.uint8)
        for each in expectations:
            each.view.bits(content)[:] = each.expected
        for number, part in enumerate(_lines(content.view(type.dtype))):
            yield f"EXPECT {name} IDX {number * _PER_LINE * type.size} EQ {_numbers(part)}"


def _ranges(name: str, expectation: Expectation) -> Iterator[str]:
    view = expectation.view
    if (expectation.unknown | expectation.undefined).any():
        raise UnsupportedError(
            f"it cannot call a result inconclusive, and some elements of {expectation.name} cannot be judged"
        )
    low, high = (as_numbers(end, view.type) for end in expectation.allowed)
    if expectation.may_be_nan.any() or not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise UnsupportedError(f"it has no way to write NaN or infinity, which {expectation.name} may hold")
    if view.type.name == "f16":  # Amber reads a subnormal half as zero.
        low, high = (np.where(np.abs(end) < np.finfo(np.float16).smallest_normal, 0, end) for end in (low, high))
    for number, (lows, highs) in enumerate(zip(_lines(low), _lines(high), strict=True)):
        head = f"EXPECT {name} IDX {view.offset + number * _PER_LINE * view.type.size}"
        if np.array_equal(lows, highs):
            yield f"{head} {'TOLERANCE 0 ' if view.type.kind == 'float' else ''}EQ {_numbers(lows)}"
            continue
        yield f"{head} GE {_numbers(lows)}"
        yield f"{head} LE {_numbers(highs)}"
        if view.type.kind == "float":  # NaN passes both of Amber's comparisons, and fails only this one.
            yield f"{head} TOLERANCE {_numbers(np.array([1 + 2 * (highs - lows).max()]))} EQ {_numbers(lows)}"


def _lines(values: Any) -> Iterator[Any]:
    return (values[start : start + _PER_LINE] for start in range(0, len(values), _PER_LINE))


def _numbers(values: NDArray[Any]) -> str:
    """The values as Amber reads them: to it, a number without a point is an integer."""
    if values.dtype.kind != "f":
        return " ".join(map(str, values.tolist()))
    return " ".join(text if "." in text else text.replace("e", ".0e") for text in map(repr, values.tolist()))


def _ascii(product: object) -> str:
    return str(product).translate(str.maketrans({"×": "x", "·": "*", "→": "->"}))
