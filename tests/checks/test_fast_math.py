"""What a compiler may do to floats beyond the reference's bounds accuses no driver, and nothing else is excused."""

import numpy as np
import pytest

from checks.cases import A_GPU, checked, dispatch, zeros
from tracetool import Trace, open_device, replay
from tracetool.trace.data import InMemory

INF, NAN = np.inf, np.nan
PRESERVING = """#extension GL_EXT_spirv_intrinsics : require
    spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);"""


def blamed(body, a, recorded, verdict="mismatch", **options):
    work = dispatch(body, np.float32(a), zeros(len(recorded)), lanes=len(recorded), **options)
    work = work.with_recording({1: InMemory(np.float32(recorded))}, A_GPU)
    result, [replayed] = checked(work), replay(Trace((work,)), open_device("reference")).dispatches
    assert result.verdict == replayed.verdict == verdict and not result.notes
    return result.blame


@pytest.mark.parametrize(
    ("body", "recorded", "prelude", "blame"),
    [
        ("b[L] = exp(a[L]);", [NAN, 1], "", "undetermined"),
        ("b[L] = exp(a[L]);", [NAN, 1], PRESERVING, "driver"),
        ("b[L] = exp(a[L]);", [0, NAN], "", "driver"),
        ("b[L] = exp(a[L]);", [7, 1], "", "driver"),
    ],
)
def test_an_infinity_that_a_compiler_assumes_away(body, recorded, prelude, blame):
    assert blamed(body, [-INF, 0], recorded, prelude=prelude) == blame


@pytest.mark.parametrize(
    ("qualifier", "error", "blame"), [("", 0, "undetermined"), ("precise", 0, "driver"), ("", 1000, "driver")]
)
def test_a_sum_that_a_compiler_splits_into_odd_and_even_terms(qualifier, error, blame):
    terms = np.random.default_rng(0).uniform(1000, 1001, 1024).astype(np.float32)
    terms[1::2] = 0.001 - terms[::2]
    halves = np.cumsum(terms.reshape(-1, 2), axis=0, dtype=np.float32)[-1]
    body = f"{qualifier} float x = 0; for (int k = 0; k < 1024; k++) x += a[k]; b[0] = x;"
    assert blamed(body, terms, [halves.sum() + error], "mismatch" if blame == "driver" else "inconclusive") == blame
