"""Which instruction and invocation wrote an element of an output."""

from dataclasses import replace

from tracetool.checks.base import Check
from tracetool.reference.evaluation import Settings, evaluate
from tracetool.reference.observers import Access
from tracetool.trace.model import Dispatch
from tracetool.verdict.findings import Address, Finding, Invocation
from tracetool.verdict.views import View


class _LastWriter(Check):
    def __init__(self, dispatch: Dispatch, memory: int, byte: int, finding: Finding) -> None:
        super().__init__(dispatch)
        self._memory, self._byte, self._original = memory, byte, finding
        self.completed = finding

    def access(self, access: Access) -> None:
        if access.kind != "read" and access.region.memory == self._memory:
            ahead = self._byte - access.region.start - access.offsets
            if (hits := (ahead >= 0) & (ahead < access.size) & access.active).any():
                who, instruction = self.batch.first(hits), self._original.instruction or self.locate(access.site)
                self.completed = replace(self._original, instruction=instruction, invocation=Invocation(*who[:2]))


def with_writer(finding: Finding, dispatch: Dispatch, settings: Settings, view: View, index: int) -> Finding:
    """Adds an element's address, the invocation that wrote it last, and that store if no instruction is named."""
    address = element_address(view, index)
    writer = _LastWriter(dispatch, view.memory, view.offset + index * view.type.size, replace(finding, address=address))
    evaluate(dispatch, replace(settings, bounds=False, observers=(writer,)))
    return writer.completed


def element_address(view: View, index: int) -> Address:
    byte = view.offset + index * view.type.size
    return (
        Address(str(view.buffer), byte - view.buffer.offset) if view.buffer else Address(f"memory {view.memory}", byte)
    )
