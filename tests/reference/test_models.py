"""The arithmetic models give what devices and publications give, and their ranges hold what they compute."""

from dataclasses import replace

import numpy as np
import pytest

from model_cases import DEVICES, Product
from support import ROOT, tracetool, tracetool_json
from tracetool import CompareOptions, compare, open_device, open_trace
from tracetool.devices.base import RunOptions
from tracetool.elements import ELEMENT_TYPES
from tracetool.reference import MODELS, Formats, Settings, evaluate, format_of, hardware_of, model_of, multiply_add
from tracetool.reference.arithmetic.adders import Span
from tracetool.trace.model import Recorder
from tracetool.verdict.per_element import against_reference
from tracetool.workflows.probe.dispatches import RESULT, matrix_dispatch
from tracetool.workflows.probe.fitting import same_results
from tracetool.workflows.probe.measurement import probe
from tracetool.workflows.probe.operands import KINDS, operands
from tracetool.workflows.suite.device_profile import product_of


def one_sum(model, pairs, c, inputs="f16", result="f32"):
    inputs, result = ELEMENT_TYPES[inputs].dtype, ELEMENT_TYPES[result].dtype
    a, b = np.zeros((2, 32), inputs)
    a[: len(pairs)], b[: len(pairs)] = zip(*pairs, strict=True)
    adder = MODELS[model].adder(Formats(*map(format_of, (inputs, inputs, result))))
    return float(multiply_add(adder, a[None], b[:, None], np.full((1, 1), c, result), 32).item())


@pytest.mark.parametrize(
    ("model", "inputs", "bits", "block"),
    [
        *(("turing", "f16", 24, 8), ("ampere", "bf16", 24, 8), ("ada", "f16", 24, 8), ("ada", "e5m2", 13, 16)),
        *(("hopper", "e5m2", 13, 32), ("blackwell", "f16", 25, 16), ("blackwell", "e5m2", 25, 32)),
    ],
)
def test_tensor_cores_keep_the_published_bits_in_the_published_blocks(model, inputs, bits, block):
    cancelling = [(2.0**7, 2.0**7), (-(2.0**7), 2.0**7)]
    kept, lost = (2.0**-6, 2.0 ** (20 - bits)), (2.0**-7, 2.0 ** (20 - bits))
    assert one_sum(model, [*cancelling, kept, lost], 0, inputs) == 2.0 ** (14 - bits)
    padded = [*cancelling, *[(0, 0)] * (block - 3)]
    assert one_sum(model, [*padded, lost], 0, inputs) == 0
    if block < 32:
        assert one_sum(model, [*padded, (0, 0), lost], 0, inputs) == 2.0 ** (13 - bits)


def test_rdna3_gives_the_published_results_from_silicon():
    assert one_sum("rdna3", [(3, 8), (8, 4)], 1) == 57
    assert np.float32(one_sum("rdna3", [(3, 8), (8, 4)], -1)) == np.float32(55.0000038)


def test_anv_sums_the_even_products_first_and_in_half_precision():
    assert one_sum("anv", [(2048, 1), (1, 1), (-2048, 1)], 0) == 1
    assert one_sum("anv", [(2048, 1), (-2048, 1), (1, 1)], 0) == 0
    assert one_sum("anv", [(256, 256)], 0) == np.inf


@pytest.mark.parametrize("model", MODELS)
def test_infinities_and_nan(model):
    assert one_sum(model, [(np.inf, -1), (1, 1)], 1) == -np.inf
    for pairs, c in [([(np.inf, 0)], 0), ([(np.inf, 1)], -np.inf), ([(np.nan, 1)], 0), ([(1, 1)], np.nan)]:
        assert np.isnan(one_sum(model, pairs, c))
    assert one_sum(model, [(2.0**-24, 2.0**10)], 0) == 2.0**-14


@pytest.mark.parametrize("types", ["f16 f16 f16", "f16 f16 f32", "s8 s8 s32"])
def test_lavapipe_gives_its_models_bits(lavapipe, types):
    product, rng = product_of(f"8 8 8 {types}"), np.random.default_rng(1)
    given = (operands(kind, rng, (64, 64, k), (product.a, product.b, product.c)) for kind in KINDS for k in (8, 40))
    dispatches = [matrix_dispatch(product, 8, each) for each in given]
    runs = (each.run_all(dispatches, RunOptions(native=True)) for each in (lavapipe, open_device("reference@lavapipe")))
    for pair in zip(*runs, strict=True):
        assert same_results(*(each.outputs[RESULT].read().view(product.result.dtype) for each in pair)).all()


@pytest.mark.parametrize("name", ["bf16", "f16-f16", "f16-f32", "s8", "tiled"])
def test_hopper_gives_the_recorded_bits(name):
    [dispatch] = open_trace(ROOT / "traces/nvidia" / name).dispatches
    assert compare(dispatch, open_device("reference@hopper").run(dispatch).outputs).verdict == "identical"


def test_hopper_gives_an_h100s_bits_for_adversarial_operands():
    dispatches = open_trace(ROOT / "tests/reference/h100-roundings.zip").dispatches
    assert len(dispatches) == 34
    for dispatch in dispatches:
        recorded = dispatch.array(RESULT).ravel()
        modelled = open_device("reference@hopper").run(dispatch).outputs[RESULT].read().view(recorded.dtype)
        assert same_results(modelled, recorded).all(), dispatch.name
        verdict = compare(dispatch, dispatch.recording, CompareOptions("reference")).verdict
        assert verdict in ("identical", "match"), dispatch.name


def test_the_gpu_gives_its_models_bits(gpu):
    named = model_of(gpu.info.recorder("native"))
    if not (named and named.is_verified):
        pytest.skip("this GPU has no verified model")
    assert all(named.model.name in each.models and each.corners == 1 for each in probe(gpu))


@pytest.mark.parametrize(
    "types", ["f16 f16 f16", "f16 f16 f32", "bf16 bf16 f32", "bf16 bf16 bf16", "e4m3 e4m3 f32", "e5m2 e5m2 f16"]
)
@pytest.mark.parametrize("model", MODELS)
def test_the_bounds_for_a_models_hardware_hold_its_results(model, types):
    product, rng = product_of(f"16 16 32 {types}"), np.random.default_rng(2)
    hardware = hardware_of(Recorder(f"reference@{model}", executed="reference"))
    for kind in KINDS:
        dispatch = matrix_dispatch(product, 32, operands(kind, rng, (16, 16, 32), (product.a, product.b, product.c)))
        outputs = evaluate(dispatch, Settings(bounds=False, model=MODELS[model])).outputs
        judged = against_reference(dispatch, outputs, evaluate(dispatch, Settings(hardware=hardware))).judgement
        assert judged.verdict != "mismatch", (kind, judged.buffers[0].first)


@pytest.mark.parametrize("result", ["f16", "f32"])
@pytest.mark.parametrize("model", ["hopper", "ampere", "rdna3", "lavapipe", "anv"])
def test_a_span_holds_the_results_of_any_operands_within_it(model, result):
    rng, types = np.random.default_rng(3), [ELEMENT_TYPES[name] for name in ("f16", "f16", result)]
    formats = Formats(*(format_of(type.dtype) for type in types))
    adder = MODELS[model].adder(formats)
    for kind in ("normal", "wide", "cancelling", "subnormal", "tiny", "zeros"):
        a, b, c = operands(kind, rng, (16, 16, 32), types)
        lows = a.T[:, :, None], b[:, None], c
        spans = [Span(each.astype(float), np.nextafter(each, np.inf, dtype=each.dtype).astype(float)) for each in lows]
        with np.errstate(all="ignore"):
            low, high = adder.span(*spans, formats)
            for share in (0, 0.5, 1):
                total = adder.add(*(np.where(rng.random(s.low.shape) < share, *s) for s in spans), formats)
                assert not ((total < low) | (total > high)).any(), kind


@pytest.mark.parametrize(
    ("recorder", "name", "is_verified"),
    [
        *((recorder, name, name in ("hopper", "lavapipe")) for name, recorder in DEVICES.items()),
        (Recorder("NVIDIA H200", "NVIDIA"), "hopper", True),
        (Recorder("NVIDIA H100 (NVK GH100)", "NVK"), "hopper", False),
        (Recorder("NVIDIA RTX 4000 Ada Generation"), "ada", False),
        (Recorder("Quadro RTX 4000", "NVIDIA"), "turing", False),
        (Recorder("NVIDIA RTX PRO 6000 Blackwell Workstation Edition"), "blackwell", False),
        (replace(DEVICES["lavapipe"], driver_version="Mesa 27.0.1"), "lavapipe", False),
        (replace(DEVICES["hopper"], executed="lowered"), "lowered", False),
        (Recorder("reference@ada", executed="reference"), "ada", True),
        (Recorder("AMD Radeon RX 9070 XT (RADV GFX1201)"), None, False),
        (Recorder("Intel(R) Arc(tm) A770 Graphics (DG2)"), None, False),
        (Recorder("reference", executed="reference"), None, False),
    ],
)
def test_the_model_of_a_device(recorder, name, is_verified):
    named = model_of(recorder)
    assert (named and named.model.name, bool(named and named.is_verified)) == (name, is_verified)


def test_a_model_is_a_device_of_the_command_line(tmp_path):
    trace = ROOT / "traces/nvidia/f16-f16"
    for model, verdict in (("hopper", "identical"), ("rdna3", "match")):
        status, result = tracetool_json("replay", trace, "--device", f"reference@{model}")
        assert (status, result["verdict"], result["dispatches"][0]["executed"]) == (0, verdict, "reference")
    refused = tracetool("replay", trace, "--device", "reference@volta")
    assert refused.returncode == 2 and "hopper, turing" in refused.stderr


def test_a_model_runs_out_of_time_like_any_reference():
    assert open_device("reference@rdna3").run(Product(4096, side=64).dispatch, RunOptions(0.01)).status == "timeout"
