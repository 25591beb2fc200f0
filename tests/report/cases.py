"""Failing traces, and a faulty compiler in front of a real driver."""

from dataclasses import replace

import numpy as np

from device_cases import kernel
from support import gemm
from tracetool.devices.base import Device
from tracetool.spirv.module import Module
from tracetool.trace.build import build_dispatch
from tracetool.trace.data import InMemory
from tracetool.trace.model import Recorder, Shader

A_GPU = Recorder("Some GPU", "some driver", "1.2")


class Miscompiling(Device):
    """A real device whose compiler takes the minimum for the maximum."""

    def __init__(self, device):
        self.device = device

    @property
    def info(self):
        return self.device.info

    def run_all(self, dispatches, options):
        return self.device.run_all(map(self._miscompiled, dispatches), options)

    def _miscompiled(self, dispatch):
        module, minimum = dispatch.kernel.shader.module, 37
        instructions = tuple(
            each._replace(operands=(each.operands[0], minimum, *each.operands[2:]))
            if each.op == "OpExtInst" and module.extended_name(each)[1] == "FMax"
            else each
            for each in module.instructions
        )
        shader = Shader(Module(module.header, instructions).to_bytes())
        return replace(dispatch, kernel=replace(dispatch.kernel, shader=shader))

    def close(self):
        pass


def private_values(count=256, seed=1):
    return np.random.default_rng(seed).uniform(1, 2, count).astype(np.float32)


def uses_maximum(condition="I >= 40 && I < 44", values=None):
    """Only the invocations that meet `condition` reach the instruction that `Miscompiling` gets wrong."""
    values = private_values() if values is None else values
    clamping = kernel(f"""
        layout(binding = 0) readonly buffer A {{ float secret_weights[]; }};
        layout(binding = 1) buffer B {{ float b[]; }};
        layout(binding = 2) buffer C {{ float c[]; }};
        void main() {{
            float x = secret_weights[I];
            c[I] = x * x + 3 * x;
            b[I] = {condition} ? max(x, 0.5) : x;
        }}""")
    stale = private_values(values.size, seed=2)
    return build_dispatch(clamping, (64, 1, 1), [values, stale, stale], name="clamp")


def with_wrong_tile(size=64, at=(24, 40), *, k=16, columns=None, recorder=A_GPU):
    """A product whose recording has one 8×8 tile too large by 100."""
    dispatch = gemm(size, columns or size, k)
    recorded = dispatch.array(2).copy()
    recorded[at[0] : at[0] + 8, at[1] : at[1] + 8] += 100
    return dispatch.with_recording({2: InMemory(recorded)}, recorder)


def reads_too_far():
    """The last workgroup reads past the end of its input."""
    shifting = kernel("""
        layout(binding = 0) readonly buffer A { float a[]; };
        layout(binding = 1) buffer B { float b[]; };
        void main() { b[I] = a[I + 1]; }""")
    return build_dispatch(shifting, (64, 1, 1), [private_values(64), np.zeros(64, np.float32)])


def holds_any(trace, values):
    """Whether any four aligned bytes of a trace's memories spell one of these floats."""
    datas = [data for each in trace.dispatches for memory in each.memories for data in (memory.before, memory.after)]
    return any(np.isin(data.read().view(np.uint32), values.view(np.uint32)).any() for data in datas if data)
