"""A chosen dispatch whose memory is still on its way into the trace."""

from dataclasses import field, replace

from tracetool.capture.layout import LiveRegion
from tracetool.capture.regions import Region
from tracetool.capture.size_limit import LimitedWriter
from tracetool.capture.snapshots import HostActivity, Snapshot
from tracetool.lazy_dataclass import dataclass
from tracetool.trace.events import Event, Range
from tracetool.trace.model import Dispatch, Memory


@dataclass
class PendingDispatch:
    dispatch: Dispatch
    earlier_events: list[Event | bytes]
    """Those since the previous chosen dispatch."""
    unrecorded: bytes
    indirect: Range | None = None
    host_activity: HostActivity = field(default_factory=HostActivity)
    """Before its first copy."""
    before: dict[int, Snapshot] = field(default_factory=dict)
    after: dict[int, Snapshot] = field(default_factory=dict)
    is_ordered: bool = False
    """Whether all of its copies have been asked for."""
    runs_alone: bool = False
    """Whether its inputs have arrived, and the driver has no other work."""

    @property
    def snapshots(self) -> list[Snapshot]:
        return [*self.before.values(), *self.after.values()]

    @property
    def has_arrived(self) -> bool:
        return self.is_ordered and not any(snapshot.missing for snapshot in self.snapshots)

    @property
    def is_stored(self) -> bool:
        return self.is_ordered and all(snapshot.is_stored for snapshot in self.snapshots)

    def stored(self, writer: LimitedWriter) -> Dispatch:
        """Waits until its memories are in the trace."""
        live = self.dispatch
        memories = tuple([self._memory(index, writer) for index in range(len(live.memories))])
        if live.form:
            return live.form.filled(
                live.groups, live.base_group, live.push_constants, memories, live.buffers, live.name
            )
        return replace(live, memories=memories)

    def _memory(self, index: int, writer: LimitedWriter) -> Memory:
        memory = self.dispatch.memories[index]
        if not isinstance(memory.before, LiveRegion):
            return memory
        after = self.after.get(index)
        return Memory(
            self.before[index].data(writer),
            after.data(writer) if after else None,
            memory.address,
            memory.optimal,
            memory.allocation,
            memory.allocation_offset,
            host_active=after is not None and self._host_may_have_written(memory.before.region, after),
        )

    def _host_may_have_written(self, region: Region, after: Snapshot) -> bool:
        """A mapping alone is no evidence: a driver's stray write must still show while the host is idle."""
        if region.spans[0].buffer.is_external:
            return True
        start, end = self.host_activity, after.host_activity
        if any(span.buffer.is_mapped for span in region.spans):
            return end.runs > start.runs
        return end.runs_after_mapping > start.runs_after_mapping
