"""A trivial dispatch of our own, which tells a driver that fails on a shader from one that fails when it is confined.

It is safe to run without confinement, which the dispatch that failed is not.
"""

import os

from tracetool.spirv.builder import Builder, compute_shader
from tracetool.trace.data import Zeros
from tracetool.trace.model import Buffer, Dispatch, Kernel, Memory, Shader


def control_dispatch() -> Dispatch:
    """Stores one word. It is a random one, so that no shader cache spares the driver's compiler its work."""
    kernel = Kernel(Shader(compute_shader((1, 3), 1, _main)))
    return Dispatch(kernel, (1, 1, 1), (Memory(Zeros(4)),), (Buffer(0, 0, 0, 0, 4),))


def _main(code: Builder) -> list[int]:
    buffer = code.variable("StorageBuffer", code.block_type(code.u32), slot=(0, 0))
    member = code.emit("OpAccessChain", code.pointer_type("StorageBuffer", code.u32), buffer, code.constant(0))
    code.emit("OpStore", 0, member, code.constant(int.from_bytes(os.urandom(4))))
    return []
