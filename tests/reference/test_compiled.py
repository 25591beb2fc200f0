"""Compiled loops against the NumPy code that they are traced from."""

import math
from dataclasses import replace

import numpy as np
import pytest

from checks import cases
from reference_cases import TABLES, shader
from support import gemm
from tracetool.reference import INTEL, UNKNOWN_HARDWARE, Observer, Settings, control, evaluate, format_of, products
from tracetool.reference.compiled import fusion, native
from tracetool.reference.compiled.tracing import Trace, UntraceableError
from tracetool.trace.data import InMemory

SPECIALS = [0.0, -0.0, 1.0, -3.0, 1000.0, 6e-8, -1e-5, 1e-40, 65504.0, -3e38, np.inf, -np.inf, np.nan]


@pytest.fixture
def compiling(monkeypatch):
    """Gives a function that turns compiling on for every call, or off. It returns a list of the kernels that run."""
    ran, real = [], native.Heat.is_worth_compiling

    def counted(heat, elements):
        if is_worth := real(heat, elements):
            ran.append(heat)
        return is_worth

    def turn(on):
        monkeypatch.setattr(fusion, "TRACING_HEAT", 0 if on else math.inf)
        monkeypatch.setattr(control, "_FEW_LANES", 0)
        monkeypatch.setattr(native, "COMPILING_HEAT", 0 if on else math.inf)
        ran.clear()
        return ran

    monkeypatch.setattr(native.Heat, "is_worth_compiling", counted)
    return turn


def with_inputs(dispatch, changed):
    memories = list(dispatch.memories)
    for index, content in changed.items():
        memories[index] = replace(memories[index], before=InMemory(content))
    return replace(dispatch, memories=tuple(memories))


def both_ways(compiling, dispatch, dtype, settings=None):
    """The values, the ends of their ranges and their origins: from NumPy, and from compiled code."""
    found = []
    for on in (False, True):
        ran = compiling(on)
        evaluation = evaluate(dispatch, settings)
        assert (evaluation.status, bool(ran)) == ("ok", on), evaluation.reason
        [(index, output)] = evaluation.outputs.items()
        bits, shadow = output.read(), evaluation.shadows[index]
        ends = [bits if plane is None else bits ^ plane for plane in (shadow.low, shadow.high)]
        codes = np.zeros_like(bits) if shadow.undefined is None else shadow.undefined
        found.append((evaluation.work, [*(each.view(dtype) for each in (bits, *ends)), codes]))
    assert found[0][0] == pytest.approx(found[1][0], rel=1e-3)
    return zip(found[0][1], found[1][1], strict=True)


def assert_alike(compiled, plain):
    """For an f16 accumulator, NumPy sums the magnitudes in f64, which may tip the rounding of an end."""
    np.testing.assert_allclose(compiled, plain, rtol=2**-10 if plain.dtype == np.float16 else 0, atol=0)
    assert np.mean(compiled.view(np.uint8) != plain.view(np.uint8)) < 0.01 or np.isnan(plain).any()


@pytest.mark.parametrize("has_specials", [False, True])
@pytest.mark.parametrize("name", ["f32", "f16"])
def test_instructions_give_the_same_ranges(compiling, name, has_specials):
    dispatch, dtype, rng = TABLES[name].dispatch(), f"f{int(name[1:]) // 8}", np.random.default_rng(1)
    given = dispatch.memories[0].before.copy().view(dtype)
    with np.errstate(over="ignore"):
        given[:] = np.where(has_specials & (rng.random(given.size) < 0.3), rng.choice(SPECIALS, given.size), given)
    for plain, compiled in both_ways(compiling, with_inputs(dispatch, {0: given}), dtype):
        np.testing.assert_array_equal(compiled, plain)


@pytest.mark.parametrize("function", ["min", "max"])
def test_of_two_zeros_the_first_is_the_extreme(compiling, function):
    zeros = np.random.default_rng(4).choice(np.float32([0, -0.0]), 65)
    dispatch = cases.dispatch(f"b[L] = {function}(a[L], a[L + 1]);", zeros, cases.zeros(64), lanes=64)
    values, *_ = both_ways(compiling, dispatch, "u4")
    assert (np.array(values) == zeros[:64].view("u4")).all()


@pytest.mark.parametrize("operand", ["abs(a[L])", "-a[L]"])
def test_the_inverse_root_of_a_denormal_may_be_infinite(compiling, operand):
    denormals = np.full(64, -1e-40, "f4")
    dispatch = cases.dispatch(f"b[L] = inversesqrt({operand});", denormals, cases.zeros(64), lanes=64)
    _, lows, highs, _ = both_ways(compiling, dispatch, "f4")
    assert (np.array(lows) > 9e19).all() and np.isposinf(highs).all()


@pytest.mark.parametrize("hardware", [UNKNOWN_HARDWARE, INTEL], ids=lambda each: each.name)
@pytest.mark.parametrize(("output", "scale"), [("f16", None), ("f16", 1), ("f16", 1e-4), ("f16", 60), ("f32", 1)])
def test_chains_of_products_give_the_same_ranges(compiling, output, scale, hardware):
    """Without a scale the numbers are whole. The small one makes denormals, and the large one overflows."""
    dispatch, rng = gemm(32, 48, 208, output=output, tile=(16, 16, 16)), np.random.default_rng(2)
    if scale:
        sizes = [dispatch.memories[index].size // 2 for index in (0, 1)]
        dispatch = with_inputs(dispatch, dict(enumerate(np.float16(rng.normal(0, scale, each)) for each in sizes)))
    for plain, compiled in both_ways(compiling, dispatch, f"f{int(output[1:]) // 8}", Settings(hardware=hardware)):
        assert_alike(compiled, plain)


@pytest.mark.parametrize("tile", [(16, 16, 16), (8, 8, 8), (32, 32, 16)])
@pytest.mark.parametrize("scale", [1, 1e-4, 60])
def test_sums_of_f16_are_bounded_in_f32_as_in_f64(compiling, monkeypatch, tile, scale):
    rng, dispatch = np.random.default_rng(3), gemm(64, 96, 208, output="f16", tile=tile)
    a, b = (np.float16(rng.normal(0, scale, each)) for each in (64 * 208, 208 * 96))
    found = []
    compiling(True)
    for fits in (lambda *_: False, products.Sum._fits_single):
        monkeypatch.setattr(products.Sum, "_fits_single", fits)
        evaluation = evaluate(with_inputs(dispatch, {0: a, 1: b}))
        bits, shadow = evaluation.outputs[2].read(), evaluation.shadows[2]
        found.append([each.view("f2") for each in (bits, bits ^ shadow.low, bits ^ shadow.high)])
    (center, low, high), (our_center, our_low, our_high) = found
    np.testing.assert_allclose(our_center, center, rtol=2**-10, atol=2**-24 + 1e-4 * scale**2)
    # A bound that is a little wider reaches the largest f16 a little sooner, and is then no bound.
    assert (np.isnan(low) <= np.isnan(our_low)).all() and np.mean(np.isnan(low) != np.isnan(our_low)) < 0.002
    known = np.isfinite(our_low) & np.isfinite(our_high)
    assert known.any() == (scale != 60) or known.mean() < 0.5
    assert (our_low <= low)[known].all() and (our_high >= high)[known].all()
    widths = [np.float64(top[known]) - bottom[known] for bottom, top in ((low, high), (our_low, our_high))]
    assert widths[1].sum() <= 1.002 * widths[0].sum()


@pytest.mark.parametrize("has_whole_tile", [False, True])
def test_a_workgroup_gives_the_same_bits_alone_and_without_the_compiler(compiling, has_whole_tile):
    """`minimize` keeps recorded outputs only where the cut dispatch computes just what the whole did."""
    rng, dispatch = np.random.default_rng(7), gemm(128, 128, 256, output="f16", tile=(16, 16, 16))
    a, b = np.float16(rng.normal(0, 1, (2, 128 * 256)))
    if has_whole_tile:
        a[: 16 * 256], b.reshape(256, 128)[:, :16] = 1, 2
    dispatch = with_inputs(dispatch, {0: a, 1: b})
    compiling(True)
    whole = evaluate(dispatch).outputs[2].read()
    compiling(False)
    for settings in (Settings(groups=[(x, y, 0) for x in range(1, 8) for y in range(8)]), Settings(bounds=False)):
        part = evaluate(dispatch, settings).outputs[2].read().view("u2")
        assert np.count_nonzero(part) > 14_000 and (part == whole.view("u2"))[part != 0].all()


def test_rounding_to_f16_happens_once(compiling):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves + np.append(halves[1:], 65536)) / 2
    numbers = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e300, 1e-300, np.inf]])
    ran = compiling(True)
    with np.errstate(over="ignore"):
        found = fusion.fused(lambda each: each.astype(np.float16))(-numbers)
        assert ran and found.tobytes() == (-numbers).astype(np.float16).tobytes()


@pytest.mark.parametrize("shapes", [((5, 16), (5, 1)), ((3, 1, 8), (1, 4, 8)), ((7, 3), (1, 3)), ((1001,), (1,))])
def test_a_shortcut_is_left_where_one_element_needs_the_long_way(compiling, shapes):
    def difference(x, y):
        return np.where(x < y, y - x, x - y) if (x < y).any() else x - y

    ran, fused = compiling(True), fusion.fused(difference)
    x, y = (np.arange(math.prod(each), dtype=np.float32).reshape(each) for each in shapes)
    x += 100
    for _ in range(2):
        np.testing.assert_array_equal(fused(x, y), np.abs(x - y))
        x.flat[-1] = -1
    assert ran


def test_what_cannot_be_traced_runs_in_numpy(compiling):
    ran, numbers = compiling(True), np.arange(16.0)
    for function in (np.exp, np.cumsum, lambda each: each[::-1], lambda each: each - each.max(), np.asarray):
        np.testing.assert_array_equal(fusion.fused(lambda each, f=function: f(each))(numbers), function(numbers))
    assert not ran


def test_the_usual_instructions_can_be_traced(compiling, monkeypatch):
    """Otherwise they would quietly be twenty times as slow."""
    refused, ran = [], compiling(True)
    monkeypatch.setattr(UntraceableError, "__init__", lambda _, why: refused.append(why))
    source = """layout(binding = 0) buffer B { vec4 b[]; };
        void main() {
            vec4 x = b[gl_LocalInvocationIndex], y = (vec4(gl_LocalInvocationIndex) - 8.0) * x * x.x / 3.0;
            b[gl_LocalInvocationIndex] = vec4(f16vec4(fma(x, y, max(x, dot(x, y)))) * float16_t(0.3));
        }"""
    assert evaluate(shader(source, np.linspace(-2, 2, 256, dtype=np.float32), width=64)).status == "ok"
    assert ran and not refused


class _Stepping(Observer):
    """Its runs take each instruction alone, in order."""

    def instruction(self, executed):
        pass


@pytest.mark.parametrize("scale", [1, 1e-6, 3e4])
def test_a_stretch_of_steps_gives_what_its_steps_give(compiling, scale):
    body = """uint q = floatBitsToUint(a[L + 64]);
        vec4 v = (vec4(unpack8(q & 0x0F0F0F0Fu)) - 8.0) * a[L];
        float16_t h = (float16_t(unpack8(q)[L & 3]) - float16_t(128)) * float16_t(a[L]);
        b[L] = vec4(f16vec2(v.zw), dot(v, vec4(a[L + 1], 0.5, a[0], 3)), h);"""
    a = np.float32(np.random.default_rng(4).normal(0, scale, 128))
    dispatch = cases.dispatch(body, a, cases.zeros(256), types=("float", "vec4"), lanes=64)
    stepped = [plain for plain, _ in both_ways(compiling, dispatch, "f4", Settings(observers=[_Stepping()]))]
    for wanted, found in zip(stepped, both_ways(compiling, dispatch, "f4"), strict=True):
        np.testing.assert_array_equal(found, [wanted, wanted])


def test_what_the_tracer_knows_of_magnitudes_is_true():
    rng, floats = np.random.default_rng(5), (np.float16, np.float32, np.float64)
    operations = [np.add, np.subtract, np.multiply, np.minimum, np.maximum, lambda x, y: np.where(x < y, x, y)]
    operations += [lambda x, _, f=f: f(x) for f in (np.negative, np.abs, np.ceil, np.rint)]
    operations += [lambda x, _, each=each: x.astype(each) for each in floats]
    operations += [lambda x, _, by=by: x * by for by in (0.1, 256.0, 2.0**-20, 1e30)]
    operations += [lambda x, _, each=each: format_of(np.dtype(each)).down(x.astype("f8")) for each in floats[:2]]
    for _ in range(150):
        trace = Trace()
        words = trace.input(0, np.uint32([0, 2**32 - 1, *rng.integers(0, 2**32, 62)]))
        known = [(words & 15).astype("f8"), (words >> 3).astype("u1").astype("f2"), words.view("i4").astype("f4")]
        for number, dtype in enumerate(floats, 1):
            edges = [np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, rng.choice([0, np.inf])]
            known.append(trace.input(number, np.array([*rng.normal(0, 1, 61), *edges], dtype)))
        with np.errstate(all="ignore"):
            for _ in range(12):
                known.append(
                    operations[rng.integers(len(operations))](*(known[n] for n in rng.integers(len(known), size=2)))
                )
        for each in known:
            most, least, grain, bits = each.magnitudes
            sizes = np.abs(each.sample.astype("f8"))
            assert most == math.inf or (sizes <= most).all()
            sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
            assert (sizes >= least).all() and (not grain or not np.fmod(sizes, grain).any())
            assert not np.fmod(np.frexp(sizes)[0], 2.0**-bits).any()


@pytest.mark.parametrize("output", ["f16", "f32"])
def test_a_chain_carries_nan_and_infinity_without_numpy(compiling, monkeypatch, output):
    dispatch, rng = gemm(32, 48, 208, output=output, tile=(16, 16, 16)), np.random.default_rng(6)
    a, b = (np.float16(rng.normal(0, 1, each)) for each in (32 * 208, 208 * 48))
    a[[7, 3000]], b[[500, 9000]] = (np.nan, np.inf), (-np.inf, np.nan)
    dispatch = with_inputs(dispatch, {0: a, 1: b})
    for plain, compiled in both_ways(compiling, dispatch, f"f{int(output[1:]) // 8}"):
        assert_alike(compiled, plain)
    monkeypatch.delattr(products.Sum, "_add")
    assert evaluate(dispatch).status == "ok"
