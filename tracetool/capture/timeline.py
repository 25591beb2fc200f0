"""Turns the layer's events into the trace's, and merges those of all devices into one timeline."""

from collections import defaultdict
from functools import lru_cache
from itertools import count

import msgspec

from tracetool.capture.protocol import ProtocolError
from tracetool.capture.size_limit import LimitedWriter
from tracetool.trace import events
from tracetool.trace.events import Event

# The first two of `Kind` in layer/link.h.
ALLOCATION, RESOURCE = range(2)

_TYPES = {each.__name__: each for each in Event.__args__}
_COMMANDS = (
    *(events.Barrier, events.SetEvent, events.WriteQuery, events.Copy, events.Fill, events.Update),
    *(events.Dispatched, events.Unrecorded),
)
_CACHED_EVENTS = 4096


class DeviceEvents:
    """Decodes one device's events. Each process numbers its objects by itself, so they get new numbers here."""

    def __init__(self, timeline: "TimelineWriter") -> None:
        self._counters = timeline.counters
        self._numbers: dict[tuple[int, int], int] = {}
        self._decoder = msgspec.msgpack.Decoder(ext_hook=lambda kind, key: self.number(kind, int.from_bytes(key)))
        # Most barriers, and most unselected dispatches, repeat an earlier one.
        self.decode = lru_cache(_CACHED_EVENTS)(self._decode)
        self.queue = 0
        """That of this device's latest Submit in the trace."""

    def number(self, kind: int, key: int) -> int:
        return self._numbers.get((kind, key)) or self._numbers.setdefault((kind, key), next(self._counters[kind]))

    def _decode(self, encoded: bytes) -> Event:
        try:
            name, *values = self._decoder.decode(encoded)
            type = _TYPES[name]
            event: Event = msgspec.convert(dict(zip(type.__struct_fields__, values, strict=True)), type)
        except (ValueError, TypeError, RecursionError, msgspec.MsgspecError) as error:
            raise ProtocolError(str(error)) from None
        return event


class TimelineWriter:
    def __init__(self, writer: LimitedWriter) -> None:
        self._writer = writer
        self._queue = 0
        self.counters: defaultdict[int, count[int]] = defaultdict(lambda: count(1))
        """For each kind of object."""

    def add(self, event: Event, device: DeviceEvents) -> None:
        if isinstance(event, events.Submit):
            self._queue = device.queue = event.queue
        elif device.queue not in (0, self._queue) and isinstance(event, _COMMANDS):
            self._writer.add_event(events.Resume(device.queue))
            self._queue = device.queue
        self._writer.add_event(event)
