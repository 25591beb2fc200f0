"""Copy a trace, with one recorded value of its first dispatch changed: change_one_value.py TRACE COPY INDEX."""

import sys
from dataclasses import replace

import tracetool
from tracetool.trace.data import InMemory

source, target, index = sys.argv[1], sys.argv[2], int(sys.argv[3])
trace = tracetool.open_trace(source)
dispatch = trace.dispatches[0]
buffer = next(buffer for buffer in dispatch.buffers if dispatch.is_written(buffer))

memory = dispatch.recording[buffer.memory].copy()
values = memory[buffer.range].view(dispatch.type_of(buffer).dtype)
old = values[index]
values[index] += 16
print(f"Changed element {index} of {buffer} from {old} to {values[index]}")

changed = dispatch.with_recording(dispatch.recording | {buffer.memory: InMemory(memory)}, dispatch.recorder)
tracetool.write_trace(replace(trace, dispatches=(changed, *trace.dispatches[1:])), target, force=True)
