"""A Vulkan device that lowers what it cannot run as it is."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tracetool.devices.base import Execution, RunOptions
from tracetool.devices.vulkan.device import Route, VulkanDevice
from tracetool.devices.vulkan.feature_filter import Plan, plan_for
from tracetool.errors import UnsupportedError
from tracetool.spirv.types import ENCODINGS, element_type
from tracetool.trace.model import Dispatch, Kernel

_SLOWER = "; a lowered kernel takes longer to compile and to run, so a larger `--timeout` may be all that it needs"
_LOWERED = (
    *("DotProductFloat", "DotProductBFloat", "Float4EXT", "Float6EXT", "Float8UnsignedE8M0EXT", "MXInt8EXT"),
    *("UntypedPointersKHR", "Shader64BitIndexingEXT", "LongVectorEXT", "SplitBarrierEXT"),
)
"""Capabilities, by the start of their names."""


class LoweringDevice(VulkanDevice):
    def run_all(self, dispatches: Iterable[Dispatch], options: RunOptions) -> Iterator[Execution]:
        for execution in super().run_all(dispatches, options):
            is_slow = execution.status == "timeout" and execution.executed == "lowered"
            yield replace(execution, reason=execution.reason + _SLOWER) if is_slow else execution

    def route(self, dispatch: Dispatch, options: RunOptions) -> Route:
        native, kernel = super().route(dispatch, options), dispatch.kernel
        if dispatch.unsupported or not kernel or options.native:
            return native
        untraced = None
        if kernel.reflection.uses_addresses:
            from tracetool.trace.address_table import translated, why_translated

            # Pointers that cannot be relocated get a table. All of the kernel is then lowered, as it is judged as that.
            untraced = why_translated(dispatch)
        if isinstance(native.plan, Plan) and not (untraced or (options.lower and _has_something_to_lower(kernel))):
            return native
        from tracetool.devices.lowering.kernels import lowered_dispatch
        from tracetool.spirv.understanding import not_understood

        try:
            lowered = lowered_dispatch(self.capabilities, dispatch, kernel)
            lowered = translated(lowered) if untraced else lowered
            plan = plan_for(self.capabilities, lowered)
        except UnsupportedError as error:
            plan = str(error)
        if isinstance(plan, Plan):
            return Route(lowered, plan, "lowered")
        if untraced:
            return Route(dispatch, f"{untraced}; nor can it be lowered: {plan}", "native")
        if isinstance(native.plan, Plan):
            return Route(dispatch, f"it cannot be lowered: {plan}", "lowered")
        why_not = "" if plan == native.plan else f"; nor can it be lowered: {plan}"
        is_understood = not_understood(kernel.shader.module, kernel.entry, kernel.specialization) is None
        advice = "; try `--device reference`" if is_understood else ""
        return Route(dispatch, f"{native.plan}{why_not}{advice}", "native")


def _has_something_to_lower(kernel: Kernel) -> bool:
    floats = map(element_type, kernel.shader.module.declared("OpTypeFloat"))
    if kernel.indexing_64bit or any(name.startswith(_LOWERED) for name in kernel.reflection.capabilities):
        return True
    return kernel.reflection.cooperative or any(each and each.name in ENCODINGS.values() for each in floats)
