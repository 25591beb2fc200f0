"""The bounds of a matrix product depend on whose hardware computed it."""

from dataclasses import replace

import numpy as np
import pytest

from support import gemm
from tracetool import compare
from tracetool.reference import UNKNOWN_HARDWARE, Settings, evaluate, hardware_of
from tracetool.reference.hardware import INTEL, NVIDIA, SOFTWARE
from tracetool.trace.data import InMemory
from tracetool.trace.model import DeviceProperties, Recorder


def product(a, b, output, hardware):
    """The least and the greatest result that the reference allows."""
    dispatch = gemm(16, 16, len(b), output=output, tile=(16, 16, 16), lanes=32)
    inputs = [
        replace(each, before=InMemory(np.float16(new))) for each, new in zip(dispatch.memories, (a, b), strict=False)
    ]
    evaluation = evaluate(replace(dispatch, memories=(*inputs, dispatch.memories[2])), Settings(hardware=hardware))
    bits, shadow, dtype = evaluation.outputs[2].read(), evaluation.shadows[2], f"f{int(output[1:]) // 8}"
    return [(bits ^ each).view(dtype).reshape(16, 16).astype(float) for each in (shadow.low, shadow.high)]


def whole_numbers(k, largest, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.integers(-largest, largest + 1, shape).astype(float) for shape in ((16, k), (k, 16)))


def exponent(numbers):
    return np.where(numbers == 0, -1000, np.frexp(numbers)[1] - 1)


def rdna3(a, b, total):
    """Two products at a time, on a grid, with terms of the other sign than the accumulator's in ones' complement."""
    dtype = total.dtype
    for k in range(0, len(b), 2):
        terms = np.stack([total.astype(float), *(np.outer(a[:, at], b[at]) for at in (k, k + 1))])
        factors = np.maximum(*(np.add.outer(exponent(a[:, at]), exponent(b[at])) for at in (k, k + 1)))
        grid = 2.0 ** np.maximum(np.maximum(factors - 24, exponent(terms).max(axis=0) - 26), -200)
        units = np.floor(np.abs(terms) / grid)
        units = np.where(np.signbit(terms) == np.signbit(total), units, -units - 1).sum(axis=0)
        total = (np.where(terms.any(axis=0), units * grid * np.copysign(1, terms[0]), 0) + 0.0).astype(dtype)
    return total


def test_the_model_of_rdna3_gives_the_published_result():
    result = rdna3(np.array([[3.0, 8.0]]), np.array([[8.0], [4.0]]), np.full((1, 1), -1, np.float32))
    assert result.item() == 55 + 2.0**-18


@pytest.mark.parametrize(("output", "dtype"), [("f32", np.float32), ("f16", np.float16)])
@pytest.mark.parametrize(("k", "largest"), [(16, 1), (16, 8), (64, 30), (1024, 3)])
def test_rdna3_lies_within_the_bounds_for_unknown_hardware(k, largest, output, dtype):
    a, b = whole_numbers(k, largest)
    low, high = product(a, b, output, UNKNOWN_HARDWARE)
    result = rdna3(a, b, np.zeros((16, 16), dtype))
    assert output == "f16" or (result != a @ b).any()
    assert ((low <= result) & (result <= high)).all()


@pytest.mark.parametrize(
    ("device", "verdict"),
    [(None, "match"), ("AMD Radeon", "match"), ("llvmpipe", "mismatch"), ("NVIDIA H100", "mismatch")],
)
def test_the_verdict_on_what_rdna3_computes_depends_on_the_device(device, verdict):
    dispatch = replace(gemm(16, 16, 16), recorder=device and Recorder(device))
    a, b = (dispatch.array(binding).astype(float).reshape(16, 16) for binding in (0, 1))
    assert compare(dispatch, {2: InMemory(rdna3(a, b, np.zeros((16, 16), np.float32)))}).verdict == verdict


def test_the_bounds_for_unknown_hardware_stay_tight():
    a, b = whole_numbers(16, 8)
    low, high = product(np.abs(a), np.abs(b), "f32", UNKNOWN_HARDWARE)
    assert ((high - low) / 2 <= 20 * np.spacing(np.float32(high))).all()
    a, b = whole_numbers(4096, 3)
    low, high = product(a, b, "f32", UNKNOWN_HARDWARE)
    assert (high - low).max() < 0.5


@pytest.mark.parametrize("output", ["f32", "f16"])
@pytest.mark.parametrize("hardware", [NVIDIA, SOFTWARE])
def test_whole_numbers_are_exact_on_known_hardware(hardware, output):
    a, b = whole_numbers(256, 3)
    low, high = product(a, b, output, hardware)
    assert (low == a @ b).all() and (high == a @ b).all()


@pytest.mark.parametrize("kind", ["whole", "normal", "positive"])
def test_partial_sums_in_half_precision_are_allowed_to_intel_alone(kind):
    a, b = whole_numbers(128, 40)
    if kind != "whole":
        a, b = (np.float16((np.abs(each) if kind == "positive" else each) / 37).astype(float) for each in (a, b))
    total = np.zeros((16, 16), np.float32)
    for start in range(0, 128, 16):
        partial = np.zeros((16, 16), np.float16)
        for k in range(start, start + 16):
            partial += np.outer(a[:, k], b[k]).astype(np.float16)
        total += partial
    for hardware in (INTEL, NVIDIA, UNKNOWN_HARDWARE):
        low, high = product(a, b, "f32", hardware)
        assert ((low <= total) & (total <= high)).all() == (hardware is INTEL)


@pytest.mark.parametrize(
    ("recorder", "hardware"),
    [
        (None, UNKNOWN_HARDWARE),
        (Recorder("llvmpipe (LLVM 21.1.0, 256 bits)", "llvmpipe"), SOFTWARE),
        (Recorder("NVIDIA H100 80GB HBM3", "NVIDIA"), NVIDIA),
        (Recorder("AMD Radeon RX 7900 XTX (RADV NAVI31)", "radv"), UNKNOWN_HARDWARE),
        (Recorder("Intel(R) Graphics (MTL)", "Intel open-source Mesa driver"), INTEL),
        (Recorder("a GPU", properties=DeviceProperties(vendor_id=0x10DE)), NVIDIA),
        (Recorder("NVIDIA by name", properties=DeviceProperties(vendor_id=0x1002)), UNKNOWN_HARDWARE),
        (Recorder("reference", executed="reference"), SOFTWARE),
    ],
)
def test_the_hardware_of_a_recorder(recorder, hardware):
    assert hardware_of(recorder) is hardware
