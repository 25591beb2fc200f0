"""The part of `invalid-usage` for images: what the capture saw to be wrong with a descriptor that the shader uses."""

from collections.abc import Iterator
from dataclasses import replace

from tracetool.checks.locations import location_of
from tracetool.reference import Access, Observer, Settings, Site, evaluate
from tracetool.trace.model import Buffer, Dispatch
from tracetool.verdict.findings import Finding

_LAYOUT_FIX = "Change the image's layout with a barrier first, or write the descriptor with the layout that it has."
_FORMAT_FIX = (
    "Ask for the format's features with vkGetPhysicalDeviceFormatProperties, and keep a way that does without."
)


class _FirstAccesses(Observer):
    def __init__(self) -> None:
        self.sites: dict[Buffer, Site] = {}

    def access(self, access: Access) -> None:
        if (buffer := access.region.buffer) and buffer.misuse and access.active.any():
            self.sites.setdefault(buffer, access.site)


def misused_images(kind: str, dispatch: Dispatch, settings: Settings) -> Iterator[Finding]:
    """A descriptor may be wrong while no invocation uses it, so those count only if the reference cannot tell."""
    misused = [each for each in dispatch.buffers if each.misuse and each.image and dispatch.resource_of(each)]
    if not misused or not dispatch.kernel:
        return
    observer = _FirstAccesses()
    has_finished = evaluate(dispatch, replace(settings, bounds=False, observers=(observer,))).status == "ok"
    for buffer in misused:
        site = observer.sites.get(buffer)
        place = location_of(dispatch.kernel.shader.module, site) if site else None
        for misuse in buffer.misuse if site or not has_finished else ():
            if misuse == "layout":
                message, fix = "whose image is not in the layout that the descriptor states", _LAYOUT_FIX
            else:
                message, fix = f"a {buffer.image}, whose format lacks {misuse} on the device", _FORMAT_FIX
            yield Finding(kind, f"uses {buffer}, {message}", place, fix=fix)
