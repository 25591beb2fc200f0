"""The collector's side of the layer's connections, and their shared memory. layer/system.cpp has the other."""

import sys

if sys.platform == "win32":
    from tracetool.system.transport.pipes import Channel, Listener, SharedMemory
else:
    from tracetool.system.transport.sockets import Channel, Listener, SharedMemory

__all__ = ["Channel", "Listener", "SharedMemory"]
