"""Products with random operands, and what the arithmetic models make of them."""

from dataclasses import replace

import numpy as np

from support import gemm
from tracetool import CompareOptions, compare
from tracetool.reference import MODELS, Formats, format_of, multiply_add
from tracetool.trace.data import InMemory
from tracetool.trace.model import Recorder

DEVICES = {
    "hopper": Recorder("NVIDIA H100 80GB HBM3", "NVIDIA", "580.178.04"),
    "lavapipe": Recorder("llvmpipe (LLVM 23.1.1, 256 bits)", "llvmpipe", "Mesa 26.2.3 (LLVM 23.1.1)"),
    "turing": Recorder("NVIDIA GeForce RTX 2080 Ti", "NVIDIA"),
    "ampere": Recorder("NVIDIA RTX A4000", "NVIDIA"),
    "ada": Recorder("NVIDIA GeForce RTX 4090", "NVIDIA"),
    "blackwell": Recorder("NVIDIA GeForce RTX 5070 Ti", "NVIDIA"),
    "rdna3": Recorder("AMD Radeon RX 7900 XTX (RADV NAVI31)", "radv"),
    "anv": Recorder("Intel(R) Arc(tm) Graphics (MTL)", "Intel open-source Mesa driver"),
}


class Product:
    """D = A·B in shaders/gemm.comp, without a recording."""

    def __init__(self, k, kind="normal", output="f16", side=16, seed=0):
        rng = np.random.default_rng([seed, k])
        draw = rng.standard_normal if kind == "normal" else rng.random
        self.a, self.b = np.float16(draw((side, k))), np.float16(draw((k, side)))
        self.dtype = np.dtype(f"f{int(output[1:]) // 8}")
        dispatch = gemm(side, side, 16, output=output, tile=(16, 16, 16), lanes=32).with_recording({}, None)
        inputs = [
            replace(each, before=InMemory(new)) for each, new in zip(dispatch.memories, (self.a, self.b), strict=False)
        ]
        buffers = [
            replace(each, size=new.nbytes, shape=None)
            for each, new in zip(dispatch.buffers, (self.a, self.b), strict=False)
        ]
        self.dispatch = replace(
            dispatch,
            memories=(*inputs, dispatch.memories[2]),
            buffers=(*buffers, dispatch.buffers[2]),
            push_constants=np.array([side, side, k], np.uint32).tobytes(),
        )

    def on(self, model):
        adder = MODELS[model].adder(Formats(*(format_of(each) for each in (self.a.dtype, self.b.dtype, self.dtype))))
        return multiply_add(adder, self.a, self.b, np.zeros((len(self.a), len(self.a)), self.dtype), 16)

    def judged(self, result, recorder):
        dispatch = replace(self.dispatch, recorder=recorder)
        return compare(dispatch, {2: InMemory(result.astype(self.dtype))}, CompareOptions("reference"))
