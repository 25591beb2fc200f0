"""The part of `invalid-usage` for images: what the capture saw to be wrong with a descriptor that the shader uses."""

from collections.abc import Iterator

from tracetool.checks.base import Check
from tracetool.reference import Access, Observer, Site
from tracetool.trace.model import Buffer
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


def misused_images(check: Check) -> Iterator[Finding]:
    """A descriptor may be wrong while no invocation uses it, so those count only if the reference cannot tell."""
    dispatch = check.dispatch
    misused = [each for each in dispatch.buffers if each.misuse and each.image and dispatch.resource_of(each)]
    if not misused:
        return
    observer = _FirstAccesses()
    has_finished = check.rerun(observer).status == "ok"
    for buffer in misused:
        site = observer.sites.get(buffer)
        place = check.locate(site) if site else None
        for misuse in buffer.misuse if site or not has_finished else ():
            if misuse == "layout":
                message, fix = "whose image is not in the layout that the descriptor states", _LAYOUT_FIX
            else:
                message, fix = f"a {buffer.image}, whose format lacks {misuse} on the device", _FORMAT_FIX
            yield Finding(check.kind, f"uses {buffer}, {message}", place, fix=fix)
