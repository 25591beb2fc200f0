"""`unsupported-shape`, and the part of `subgroup-size` that needs no run: what Vulkan demands of a matrix kernel."""

from tracetool.checks.locations import first_location
from tracetool.devices.base import DeviceInfo
from tracetool.devices.vulkan.shapes import missing_shapes
from tracetool.devices.vulkan.vectors import missing_products
from tracetool.spirv.usage import VECTOR_PRODUCTS
from tracetool.spirv.vectors import VectorUsage
from tracetool.trace.model import Kernel
from tracetool.verdict.findings import Finding

_LEAST_SUBGROUP = 4


def lacking_shapes(kernel: Kernel, device: DeviceInfo) -> list[Finding]:
    if device.problem:
        return []
    module = kernel.shader.module
    if kernel.reflection.has_vectors:
        usage = VectorUsage(module, kernel.entry, dict(kernel.specialization))
        if lacking := dict.fromkeys(missing_products(device.vector_products, usage)):
            location = first_location(module, lambda each: each.op in VECTOR_PRODUCTS)
            return [Finding("unsupported-shape", each, location) for each in lacking]
    missing = missing_shapes(device, kernel.reflection)
    op = "OpCooperativeMatrixMulAdd" if len(kernel.reflection.products) == 1 else "OpTypeCooperativeMatrix"
    location = first_location(module, lambda each: each.op.startswith(op))
    # A product that is missing takes its three matrices with it.
    products = [each for each in missing if " product" in each]
    return [Finding("unsupported-shape", each, location) for each in products or missing]


def partial_subgroups(kernel: Kernel) -> list[Finding]:
    width, size = kernel.reflection.workgroup_size[0], kernel.subgroup_size
    if not kernel.reflection.matrices or width % (size or _LEAST_SUBGROUP) == 0:
        return []
    message = (
        f"the workgroup is {width} wide, and cooperative matrices need a multiple of the subgroup size, "
        f"which is {size or f'at least {_LEAST_SUBGROUP}'} [VUID 08987]"
    )
    location = first_location(kernel.shader.module, lambda each: each.op.startswith("OpCooperativeMatrix"))
    return [Finding("subgroup-size", message, location)]
