"""Predicts for each dispatch whether a device runs it natively, lowered or not at all. Nothing is run."""

from typing import Literal

from tracetool.devices.base import Device, RunOptions
from tracetool.devices.vulkan.device import VulkanDevice
from tracetool.devices.vulkan.feature_filter import why_unsupported
from tracetool.lazy_dataclass import dataclass
from tracetool.trace.model import Dispatch, Trace

Way = Literal["native", "reference", "lowered", "unsupported"]
_BEST_FIRST: tuple[Way, ...] = ("native", "reference", "lowered", "unsupported")


@dataclass(frozen=True, slots=True)
class DispatchSupport:
    index: int
    name: str
    executed: Way
    reason: str = ""
    """Why it is not native."""


@dataclass(frozen=True)
class Support:
    executed: Way
    """The worst over the dispatches."""
    dispatches: tuple[DispatchSupport, ...]


def support(trace: Trace, device: Device) -> Support:
    """The reference executor finds what it lacks only when it runs a shader, so that is not foreseen."""
    dispatches = tuple(
        DispatchSupport(index, dispatch.name, *_way(dispatch, device))
        for index, dispatch in enumerate(trace.dispatches)
    )
    return Support(max((each.executed for each in dispatches), key=_BEST_FIRST.index, default="native"), dispatches)


def _way(dispatch: Dispatch, device: Device) -> tuple[Way, str]:
    if not isinstance(device, VulkanDevice):
        return ("unsupported", dispatch.unsupported) if dispatch.unsupported else ("reference", "")
    route = device.route(dispatch, RunOptions())
    if isinstance(route.plan, str):
        return "unsupported", route.plan
    return route.executed, "" if route.executed == "native" else why_unsupported(device.capabilities, dispatch) or ""
