"""Pickles jobs for the driver's process, and sends what they have in common once."""

import io
import pickle
from collections.abc import Callable
from dataclasses import fields
from operator import attrgetter
from typing import Any

from tracetool.devices.vulkan.jobs import Job
from tracetool.trace.blobs import Blob
from tracetool.trace.bundle import Bundle
from tracetool.trace.model import Buffer, Dispatch, Form, Kernel, Memory, Shader
from tracetool.trace.packs import FOLDER


class Packer:
    """Pickles jobs for one child. Each shader, form and kernel with its reflection travels once, then by number."""

    def __init__(self) -> None:
        self.numbers: dict[Shader | Kernel | Form, int] = {}

    def pack(self, jobs: list[Job]) -> memoryview:
        stream = io.BytesIO()
        pickler = pickle.Pickler(stream, pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = {Shader: self._once, Kernel: self._once, Form: self._once, **_REDUCERS}
        pickler.dump(jobs)
        return stream.getbuffer()

    def _once(self, value: Shader | Kernel | Form) -> tuple[Any, ...]:
        if value in self.numbers:
            return _known, (self.numbers[value],)
        self.numbers[value] = len(self.numbers)
        state = {"example": value.example, "known": {}} if isinstance(value, Form) else vars(value)
        return _learn, (self.numbers[value], type(value), state)


def _by_constructor(type: Any) -> Callable[[Any], tuple[Any, ...]]:
    """Pickles a dataclass as a call of its constructor, which is several times as fast for frozen ones with slots."""
    values = attrgetter(*(field.name for field in fields(type) if field.init))
    return lambda instance: (type, values(instance))


_whole_dispatch = _by_constructor(Dispatch)


def _reduce_dispatch(dispatch: Dispatch) -> tuple[Any, ...]:
    """One of a form travels as little more than the keys of its data."""
    if dispatch.form is None:
        return _whole_dispatch(dispatch)
    bundle, keys = None, []
    for memory in dispatch.memories:
        for data in (memory.before, memory.after):
            if isinstance(data, Blob):
                bundle = data.bundle
            keys.append(data.key if isinstance(data, Blob) else None)
    if bundle:
        bundle.share(FOLDER)
    return _of_form, (dispatch.form, dispatch.groups, dispatch.base_group, dispatch.push_constants, bundle, keys)


def _of_form(form: Form, groups: Any, base_group: Any, pushed: bytes, bundle: Bundle, keys: list[str]) -> Dispatch:
    memories = []
    for each, before, after in zip(form.example.memories, keys[::2], keys[1::2], strict=True):
        size = each.before.size
        data = Blob(bundle, before, size) if before else each.before, Blob(bundle, after, size) if after else None
        memories.append(Memory(*data, each.address, each.optimal))
    return form.filled(groups, base_group, pushed, tuple(memories), form.example.buffers)


_REDUCERS: dict[type, Any] = {Dispatch: _reduce_dispatch} | {type: _by_constructor(type) for type in (Memory, Buffer)}
_learned: dict[int, object] = {}


def _learn(number: int, type: type, state: dict[str, object]) -> object:
    value: object = object.__new__(type)
    _learned[number] = value
    vars(value).update(state)
    return value


def _known(number: int) -> object:
    return _learned[number]


def forget_kernels() -> None:
    _learned.clear()
