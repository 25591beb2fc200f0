"""Pickles the messages from the driver's process, and loads them without trusting it.

A shader on a CPU driver can take that process over, and a plain `pickle.loads` would then run its code in the parent.
"""

import dataclasses
import io
import pickle
import sys
from enum import Enum
from typing import Any

_DATA = "tracetool.trace.data"
_RECORD_MODULES = ("tracetool.devices.vulkan.", "tracetool.devices.base", "tracetool.errors")


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Sends data as bytes, since unpickling an array calls into NumPy."""
        if (type(value).__module__, type(value).__name__) != (_DATA, "InMemory"):
            return NotImplemented
        known = {"key": value.key} if "key" in vars(value) else None
        return type(value), (pickle.PickleBuffer(value.read()),), known


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Allows only our plain records and errors, whose constructors do nothing else."""
        if module == _DATA or module.startswith(_RECORD_MODULES):
            found = getattr(sys.modules.get(module), name, None)
            if isinstance(found, type) and found.__module__ == module:
                is_record = dataclasses.is_dataclass(found) or issubclass(found, (tuple, Enum, Exception))
                if is_record or (module == _DATA and name in ("InMemory", "Zeros")):
                    return found
        raise pickle.UnpicklingError(f"a message may not hold {module}.{name}")


def dump_reply(message: object) -> memoryview:
    stream = io.BytesIO()
    _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(message)
    return stream.getbuffer()


def load_reply(payload: bytes) -> Any:
    return _Unpickler(io.BytesIO(payload)).load()
