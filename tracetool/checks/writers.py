"""Which instruction and invocation wrote an element of an output."""

from dataclasses import replace

from tracetool.checks.locations import location_of
from tracetool.reference import Access, Batch, Observer, Settings, Site, evaluate
from tracetool.trace.model import Dispatch
from tracetool.verdict.findings import Address, Finding, Invocation
from tracetool.verdict.views import View


class _LastWriter(Observer):
    def __init__(self, memory: int, byte: int) -> None:
        self._memory, self._byte = memory, byte
        self.store: tuple[Site, Invocation] | None = None

    def begin(self, batch: Batch) -> None:
        self._batch = batch

    def access(self, access: Access) -> None:
        if access.kind != "read" and access.region.memory == self._memory:
            ahead = self._byte - access.region.start - access.offsets
            if (hits := (ahead >= 0) & (ahead < access.size) & access.active).any():
                who = self._batch.first(hits)
                self.store = access.site, Invocation(who.group, who.local)


def with_writer(finding: Finding, dispatch: Dispatch, settings: Settings, view: View, index: int) -> Finding:
    """Adds an element's address, the invocation that wrote it last, and that store if no instruction is named."""
    assert dispatch.kernel
    finding = replace(finding, address=element_address(view, index))
    writer = _LastWriter(view.memory, view.offset + index * view.type.size)
    evaluate(dispatch, replace(settings, bounds=False, observers=(writer,)))
    if writer.store is None:
        return finding
    site, who = writer.store
    location = finding.instruction or location_of(dispatch.kernel.shader.module, site)
    return replace(finding, instruction=location, invocation=who)


def element_address(view: View, index: int) -> Address:
    byte = view.offset + index * view.type.size
    return (
        Address(str(view.buffer), byte - view.buffer.offset) if view.buffer else Address(f"memory {view.memory}", byte)
    )
