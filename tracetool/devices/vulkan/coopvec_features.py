"""The feature filter for cooperative vectors: checks a kernel against what the device lists."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tracetool.devices.base import VectorProduct
from tracetool.devices.vulkan.capabilities import Capabilities
from tracetool.devices.vulkan.shapes import device_info
from tracetool.elements import ElementType
from tracetool.errors import SpirvError, UnsupportedError
from tracetool.spirv.coopvec import VectorUsage, components, multiplication, outer_product
from tracetool.spirv.usage import VECTOR_PRODUCTS, VECTOR_SUMS
from tracetool.trace.model import Dispatch, Kernel


def check_vectors(device: Capabilities, kernel: Kernel) -> None:
    """Raises UnsupportedError with the first thing that the device lacks."""
    if device.shapes.problem:
        raise UnsupportedError(device.shapes.problem)
    usage = VectorUsage(kernel.shader.module, kernel.entry, dict(kernel.specialization))
    try:
        for reason in (*missing_products(device_info(device).vector_products, usage), *_exceeded_limits(device, usage)):
            raise UnsupportedError(reason)
    except SpirvError as error:
        raise UnsupportedError(str(error)) from error


def check_optimal(device: Capabilities, dispatch: Dispatch) -> None:
    """A driver may be asked to convert only the types that it lists [10079]."""
    listed = {"f32", *(each.matrix.name for each in device_info(device).vector_products)}
    for memory in dispatch.memories:
        for matrix in memory.optimal:
            if matrix.shape.type.name not in listed:
                raise UnsupportedError(f"the device has no {matrix.shape}")


def missing_products(listed: Sequence[VectorProduct], usage: VectorUsage) -> Iterator[str]:
    for name, wanted, has_bias in needed_products(usage):
        alike = [replace(each, bias=each.bias if has_bias else wanted.bias) for each in listed]
        if wanted not in alike and replace(wanted, transposes=True) not in alike:
            yield f"the device has no {name}"


def needed_products(usage: VectorUsage) -> Iterator[tuple[str, VectorProduct, bool]]:
    """Each with its name, and whether it has a bias. Without one, any listed type of bias serves."""
    for instruction in usage.instructions(*VECTOR_PRODUCTS):
        used = multiplication(usage.values, instruction)
        bias = used.bias.type if used.bias else used.result_type
        types = used.input_type, used.input_as, used.matrix.place.type, bias, used.result_type
        wanted = VectorProduct(*types, used.packed, used.matrix.transposed)
        matrix = "transposed matrix" if wanted.transposes else "matrix"
        yield f"{wanted} product of a {matrix} and a vector", wanted, bool(used.bias)


def needed_accumulations(usage: VectorUsage) -> Iterator[tuple[str, ElementType]]:
    """Each instruction that adds into memory, with the type that it adds."""
    for instruction in usage.instructions(*VECTOR_SUMS):
        if instruction.op == VECTOR_SUMS[0]:
            yield instruction.op, outer_product(usage.values, instruction).place.type
        else:
            yield instruction.op, components(usage.values, instruction.v)[0]


def _exceeded_limits(device: Capabilities, usage: VectorUsage) -> Iterator[str]:
    most = device.properties["maxCooperativeVectorComponents"]
    if usage.longest > most:
        yield f"a vector has {usage.longest:,} components; the device's maxCooperativeVectorComponents is {most:,}"
    for op, type in needed_accumulations(usage):
        name = f"cooperativeVectorTrainingFloat{type.bits}Accumulation"
        if type.kind != "float" or not device.properties.get(name):
            yield f"the device does not accumulate {type} in {op}"
