"""Writes the model as a bundle of format 2."""

import os
import shutil
import zipfile
from collections import Counter, deque
from contextlib import ExitStack, suppress
from dataclasses import replace
from operator import is_
from pathlib import Path
from typing import Self

from msgspec import structs

from tracetool import output, system
from tracetool.errors import TraceError, TracetoolError
from tracetool.trace import limits, packs, tables
from tracetool.trace.blobs import BlobStore
from tracetool.trace.bundle import MANIFEST, Bundle
from tracetool.trace.data import Zeros
from tracetool.trace.entries import dispatch_entry, to_yaml
from tracetool.trace.events import Dispatched, Event
from tracetool.trace.model import Dispatch, Memory, Recorder, Shader, Trace
from tracetool.trace.recorder import recorder_entry
from tracetool.trace.records import check_once, dispatch_record, encode
from tracetool.trace.schema import FORMAT, Manifest, RunEntry
from tracetool.trace.target import check_trace_target

SHORT_DISPATCHES = 200
SHORT_EVENTS = 2000
"""Up to both counts, trace.yaml holds the whole run."""

# Given back at the end, so that a full disk still leaves room for the last events and for trace.yaml.
_RESERVE = "reserve"
_RESERVE_SIZE = 1 << 20
_UNFINISHED = "unfinished"


class UnfinishedTraceError(TracetoolError):
    """The trace could not be put in its place. All of it is in the folder `path`."""

    def __init__(self, target: Path, path: Path, cause: Exception) -> None:
        reason = getattr(cause, "strerror", None) or cause
        super().__init__(
            f"cannot write {target}: {reason}. What was recorded stays in {path}, which every command opens"
        )
        self.path = path


def write_trace(trace: Trace, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write a zip if the name ends in .zip, else a folder."""
    output.check_not_source(path, trace.source)
    with TraceWriter(path, force, trace.description) as writer:
        if trace.timeline is None:
            for dispatch in trace.dispatches:
                writer.add(dispatch)
        for event in trace.timeline.events if trace.timeline else ():
            writer.add_event(event)
            if isinstance(event, Dispatched):
                writer.add(trace.dispatches[event.index])
        for note in trace.notes:
            writer.note(note)


class TraceWriter:
    """Writes into a folder beside the target, which is at every moment a valid trace of all that was added.

    `close` moves it into place. As a context manager it closes on success, and discards on an exception. Only `store`,
    `store_chunks`, `join` and `frame_size` may be called from several threads at once.
    """

    def __init__(self, path: str | os.PathLike[str], force: bool = False, description: str = "") -> None:
        self._path, self._force, self._description = check_trace_target(path, force), force, description
        self._notes: list[str] = []
        self._run = RunEntry()
        self._devices: dict[Recorder, int] = {}
        self._shaders: Counter[str] = Counter()
        self._shader_bytes = 0
        self._first_dispatches: list[Dispatch] = []
        self._first_events: list[Event] = []
        self._dispatched = 0
        # The positions of the Dispatched events whose dispatches have yet to be added.
        self._awaited: deque[int] = deque()
        self._is_open = True
        self._files = ExitStack()
        self._files.callback(Bundle.close_files)
        self.staging = output.hidden_path(self._path)
        try:
            output.make_staging_folder(self.staging, self._path)
            self._write_manifest(self._head(self._run))
            system.replace(self.staging, named := output.staging_path(self._path))
            self.staging = named
            (self.staging / "shaders").mkdir()
            self._blobs = BlobStore(self.staging)
            self._dispatches = tables.TableWriter(self.staging, "dispatches", limits.DISPATCHES, self._blobs)
            self._events = tables.TableWriter(self.staging, "events", limits.EVENTS, self._blobs)
            for part in (self._blobs, self._dispatches, self._events):
                self._files.callback(part.close)
        except BaseException:
            self.discard()
            raise
        with suppress(OSError):  # A limit on the size of files may be lower.
            (self.staging / _RESERVE).write_bytes(bytes(_RESERVE_SIZE))
        self.store, self.store_chunks, self.join = self._blobs.store, self._blobs.store_chunks, self._blobs.join
        self.frame_size = self._blobs.frame_size

    @property
    def count(self) -> int:
        return self._dispatches.count

    @property
    def stored_size(self) -> int:
        return self._blobs.stored_size + self._shader_bytes + self._dispatches.stored_size + self._events.stored_size

    def add(self, dispatch: Dispatch) -> None:
        check_once(dispatch, len(dispatch.push_constants))
        if dispatch.kernel:
            self._store_shader(dispatch.kernel.shader)
        memories = tuple(map(self._stored, dispatch.memories))
        stored = dispatch if all(map(is_, memories, dispatch.memories)) else replace(dispatch, memories=memories)
        record = dispatch_record(stored, self._announce(dispatch))
        self._events.flush()
        self._dispatches.append(record, flush=True)
        if dispatch.kernel:
            self._shaders[dispatch.kernel.shader.stored_name] += 1
        if self.count <= SHORT_DISPATCHES:
            self._first_dispatches.append(stored)
        if self._awaited:
            self._awaited.popleft()

    def add_event(self, event: Event) -> None:
        """Add a dispatch's `Dispatched` event before the dispatch, so that the timeline survives a kill in between."""
        is_dispatch = isinstance(event, Dispatched)
        if isinstance(event, Dispatched) and event.index != self._dispatched:
            raise TraceError(f"events list each dispatch once and in order, so {self._dispatched} comes next")
        self._events.append(encode(event), flush=is_dispatch and self._dispatched < self.count)
        if is_dispatch and self._dispatched >= self.count:
            self._awaited.append(self._events.count - 1)
        self._dispatched += is_dispatch
        if self._events.count <= SHORT_EVENTS:
            self._first_events.append(event)

    def flush(self) -> None:
        """Makes the events after the last dispatch readable too."""
        self._events.flush()

    def note(self, text: str) -> None:
        self._notes.append(text)
        with suppress(OSError):  # The note may be that the disk is full. `close` has room for it.
            self._write_manifest(self._head(self._run))

    def close(self) -> None:
        """Raises UnfinishedTraceError if the trace has to stay in the staging folder."""
        if not self._is_open:
            return
        self._is_open = False
        try:
            (self.staging / _RESERVE).unlink(missing_ok=True)
            self._finish_manifest()
            self._files.close()
            finished = _zip(self.staging) if self._path.suffix.lower() == ".zip" else self.staging
            check_trace_target(self._path, self._force)
            output.move_into_place(finished, self._path)
        except (OSError, TracetoolError) as error:
            (self.staging / _UNFINISHED).unlink(missing_ok=True)
            raise UnfinishedTraceError(self._path, self.staging, error) from None
        output.remove(self.staging)

    def discard(self) -> None:
        if self._is_open:
            self._is_open = False
            self._files.close()
            output.remove(self.staging)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.discard()

    def _store_shader(self, shader: Shader) -> None:
        if shader.stored_name not in self._shaders:
            if self._shader_bytes + len(shader.code) > limits.SHADERS_SIZE:
                raise tables.no_room(self.count, "dispatches")
            self._shader_bytes += (self.staging / shader.stored_name).write_bytes(shader.code)
            self._shaders[shader.stored_name] = 0

    def _stored(self, memory: Memory) -> Memory:
        is_zeros = isinstance(memory.before, Zeros) or not memory.size
        before = Zeros(memory.size) if is_zeros else self._blobs.adopt(memory.before)
        after = memory.after and self._blobs.adopt(memory.after)
        return (
            memory if before is memory.before and after is memory.after else replace(memory, before=before, after=after)
        )

    def _announce(self, dispatch: Dispatch) -> int | None:
        """Puts into trace.yaml what a reader must know before it meets this dispatch. Returns its device's number."""
        run, recorder = self._run, dispatch.recorder
        device = self._devices.get(recorder) if recorder else None
        if recorder and device is None:
            run = structs.replace(run, devices=(*run.devices, recorder_entry(recorder)))
        if not run.chained and any(memory.chained for memory in dispatch.memories):
            run = structs.replace(run, chained=True)
        if run is not self._run:
            self._write_manifest(self._head(run))
            self._run = run
            if recorder:
                device = self._devices.setdefault(recorder, len(self._devices))
        return device

    def _head(self, run: RunEntry) -> Manifest:
        return Manifest(format=FORMAT, description=self._description, notes=tuple(self._notes), run=run)

    def _finish_manifest(self) -> None:
        event_count = self._awaited[0] if self._awaited else self._events.count
        if self._dispatched < self.count:  # What lay before a dispatch without an event is unknown.
            event_count = 0
        is_paged = self._dispatches.page_count or self._events.page_count
        if is_paged or self.count > SHORT_DISPATCHES or event_count > SHORT_EVENTS:
            self._events.flush()
            shaders = dict(self._shaders.most_common())
            run = structs.replace(self._run, dispatches=self.count, events=event_count, shaders=shaders)
            self._write_manifest(self._head(run))
            return
        recorders = {each.recorder for each in self._first_dispatches}
        common = recorders.pop() if len(recorders) == 1 else None
        manifest = Manifest(
            format=FORMAT,
            description=self._description,
            notes=tuple(self._notes),
            recorded_on=recorder_entry(common) if common else None,
            dispatches=[dispatch_entry(each, with_recorder=not common) for each in self._first_dispatches],
            events=self._first_events[:event_count] or None,
        )
        self._write_manifest(manifest)
        self._files.close()  # Windows removes no open file.
        shutil.rmtree(self.staging / tables.FOLDER)

    def _write_manifest(self, manifest: Manifest) -> None:
        (self.staging / _UNFINISHED).write_bytes(to_yaml(manifest))
        system.replace(self.staging / _UNFINISHED, self.staging / MANIFEST)


def _zip(folder: Path) -> Path:
    """The zip is made inside the folder, which stays whole, so that a kill leaves one thing beside the target."""
    target = folder / _UNFINISHED
    with zipfile.ZipFile(target, "w") as archive:
        for file in [folder / MANIFEST, *sorted(folder.glob("*/*"))]:
            # Without the file's time and owner, which are nobody's business.
            entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            entry.external_attr = 0o100644 << 16
            entry.file_size = file.stat().st_size
            # Packs and their index are read in place.
            entry.compress_type = zipfile.ZIP_STORED if file.parent.name == packs.FOLDER else zipfile.ZIP_DEFLATED
            with file.open("rb") as source, archive.open(entry, "w") as member:
                shutil.copyfileobj(source, member, limits.MIB)
    return target
