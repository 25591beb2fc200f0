"""GEMMs that strain the error model, to `record` on a GPU for reference_accuracy.py: `rounding_cases.py TRACE`."""

import sys
from itertools import product
from pathlib import Path

import numpy as np

from tracetool import Trace, build_dispatch, write_trace
from tracetool.elements import ELEMENT_TYPES

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support import gemm

SIDE = 64
TYPES = (("f16", "f32"), ("f16", "f16"), ("bf16", "f32"))
INPUTS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "positive": lambda rng, shape: rng.random(shape),
    "wide": lambda rng, shape: rng.standard_normal(shape) * 2 ** rng.uniform(-8, 2, shape),
    "sparse": lambda rng, shape: rng.standard_normal(shape) * (rng.random(shape) < 0.1),
    "constant": lambda rng, shape: np.full(shape, 0.1),
}


def cases():
    rng = np.random.default_rng(0)
    for (inputs, output), k, (kind, draw) in product(TYPES, (64, 512, 4096), INPUTS.items()):
        like = gemm(SIDE, SIDE, k, inputs=inputs, output=output, tile=(16, 16, 16), lanes=32)
        operands = [draw(rng, shape).astype(ELEMENT_TYPES[inputs].dtype) for shape in ((SIDE, k), (k, SIDE))]
        arrays, name = [*operands, like.array(2, before=True)], f"{inputs} into {output}, K = {k}, {kind}"
        yield build_dispatch(like.kernel, like.groups, arrays, push_constants=like.push_constants, name=name)


if __name__ == "__main__":
    write_trace(Trace(tuple(cases())), sys.argv[1])
