"""The newer extensions through the judge, the checks, the feature filter, minimize and export."""

import subprocess
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import extension_cases as cases
import pointer_cases
from checks.cases import A_GPU
from extension_cases import BF16, F16, F32, MICROSCALING, MINIFLOATS, QCOM, case, numbers
from radv import compile_validated, needs_radv
from tracetool import CompareOptions, RunOptions, Trace, check, open_trace, replay, write_trace
from tracetool.devices.vulkan.needs import shader_needs
from tracetool.spirv.subgroups import depends_on_subgroups
from tracetool.toolchain import program
from tracetool.trace.data import InMemory
from tracetool.workflows.export import export
from tracetool.workflows.export.requirements import complete_device
from tracetool.workflows.minimize import MinimizeOptions, minimize

ONE_OF_EACH = {
    "transpose": (cases.transpose, "cooperativeMatrixConversions"),
    "decode": (cases.decode_vector, "cooperativeMatrixDecodeVector"),
    "dot": (cases.mixed_dot, "shaderMixedFloatDotProductFloat16AccFloat32"),
    "fp4": (lambda: cases.minifloat_fields("e2m1"), "shaderFloat4"),
    "64-bit": (cases.wide_indexes, "shader64BitIndexing"),
    "untyped": (pointer_cases.punning, "shaderUntypedPointers"),
    "long": (cases.long_vectors, "longVector"),
    "split": (cases.split_barrier, "shaderSplitBarrier"),
    "QCOM": (cases.columns_of_bytes, "cooperativeMatrixConversion"),
    "NV": (cases.nv_matrices, "cooperativeMatrix.NV"),
}


def checked(dispatch):
    [result] = check(Trace((dispatch,))).dispatches
    return result


def kinds(dispatch):
    return {finding.kind for finding in checked(dispatch).findings}


def with_wrong_element(dispatch):
    last = len(dispatch.memories) - 1
    bits = np.frombuffer(dispatch.memories[last].after.read(), np.uint8).copy()
    bits[7] ^= 0x40
    return dispatch.with_recording({last: InMemory(bits)}, None)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_wrong_element_is_a_mismatch_and_not_the_shaders(name):
    result = checked(with_wrong_element(ONE_OF_EACH[name][0]()))
    assert (result.verdict, result.findings) == ("mismatch", ())


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_device_that_has_it_enables_its_feature(lavapipe, tmp_path, name):
    make, feature = ONE_OF_EACH[name]
    assert feature in shader_needs(complete_device(), make().kernel).features
    export(Trace((make(),)), tmp_path / "program")
    assert feature.removesuffix(".NV") in (tmp_path / "program/reproduce.c").read_text()
    if name != "untyped":
        execution = lavapipe.run(make(), RunOptions(native=True))
        assert (
            execution.status == "unsupported" and "the device lacks" in execution.reason and "#" not in execution.reason
        )


def test_nvidias_reductions_do_not_ask_for_maintenance_1():
    body = """
        Matrix(float, 16, 16, Accumulator) m, r; coopMatLoad(m, a, 0, 16, ROWS);
        coopMatReduceNV(r, m, gl_CooperativeMatrixReduceRowNV, add); coopMatStore(r, d, 0, 16, ROWS);"""
    prelude, a = "float add(const in float x, const in float y) { return x + y; }", np.zeros(256, F32)
    kernel = case("KHR_cooperative_matrix NV_cooperative_matrix2", body, [a], a, prelude=prelude).kernel
    assert "VK_EXT_cooperative_matrix_maintenance1" not in shader_needs(complete_device(), kernel).extensions


@pytest.mark.parametrize(("first", "result"), [(F16, F32), (F16, F16), (BF16, BF16)])
def test_dot_products_that_round_are_within_bounds(lavapipe, first, result):
    def values(shape, dtype, seed=0):
        return np.random.default_rng(seed).normal(size=shape).astype(dtype)

    dispatch = cases.mixed_dot(first, result, values=values)
    assert checked(dispatch).verdict in ("identical", "match")
    lowered = replay(Trace((dispatch,)), lavapipe, comparison=CompareOptions("reference"))
    assert lowered.verdict in ("identical", "match")


def test_a_device_may_call_either_decode_function():
    dispatch = cases.decode_vector(error=8)
    scalar = np.frombuffer(dispatch.memories[1].after.read(), F16)
    result = checked(dispatch.with_recording({1: InMemory(scalar + F16(4))}, None))
    assert result.verdict == "inconclusive" and "decode function" in result.reason


@pytest.mark.parametrize(
    "parts",
    [
        {"before": "float own = a[i] * 2;", "between": "s[i] = a[i];"},
        {"between": "d[i] = a[i] * 2 + s[31 - i];", "after": ""},
    ],
    ids=["written after the arrival", "read before the wait"],
)
def test_a_split_barrier_does_not_order_what_lies_between_its_halves(parts):
    assert "race" in kinds(cases.split_barrier(**parts))


def test_faults_through_the_new_instructions():
    a = numbers(8, np.uint32)
    beyond = "%far = OpUntypedAccessChainKHR %pointer %block %a %c0 %c8  %x = OpLoad %u32 %far  OpStore %target %x"
    assert kinds(pointer_cases.case(beyond, a, a)) == {"out-of-bounds"}
    same_word = "%first = OpUntypedAccessChainKHR %pointer %block %d %c0 %c0  OpStore %first %i"
    assert kinds(pointer_cases.case(same_word, a, a)) == {"race"}
    a, matrix = numbers(512, F16), "fcoopmatNV<16, gl_ScopeSubgroup, 16, 16> m;"
    body = f"{matrix} coopMatLoadNV(m, a, 1, 16, false); coopMatStoreNV(m, d, 0, 16, false);"
    assert kinds(case("NV_cooperative_matrix", body, [a], a[1:257], lanes=32)) == {"misaligned"}
    body = """
        float v[8]; for (int k = 0; k < 8; k++) v[k] = 1;
        Matrix(float, 8, 8, Accumulator) m = Matrix(float, 8, 8, Accumulator)(0);
        if (i < 4) vectorToCoopmatQCOM(v, m);
        coopMatStore(m, d, 0, 8, ROWS);"""
    assert "non-uniform" in kinds(case(QCOM, body, [a], np.ones(64, F32)))


@pytest.mark.parametrize("name", MINIFLOATS)
def test_a_device_may_flush_the_denormals_of_fp4_and_fp6_and_no_other_numbers(name):
    work = cases.minifloat_fields(name)
    right, least = work.array(1), ml_dtypes.finfo(getattr(ml_dtypes, MINIFLOATS[name][1])).smallest_normal
    for is_zero, is_wrong in ((abs(right) < least, False), (abs(right) <= least, True)):
        result = checked(work.with_recording({1: InMemory(np.where(is_zero, F32(0), right))}, A_GPU))
        assert (result.verdict == "mismatch", result.blame == "driver") == (is_wrong, is_wrong)


def test_what_the_specifications_leave_undefined_accuses_nobody():
    a = np.full(8, 0x80, np.uint8)
    for body in ("d[i] = float(uintBitsToFloatmxint8EXT(a[i]));", "d[i] = float(bitcastExtractfe2m1EXT(a[i], a[0]));"):
        result = checked(case(MICROSCALING, body, [a], np.full(8, 77, F32)))
        assert result.verdict != "mismatch" and result.blame != "driver"


@pytest.mark.parametrize(
    ("between", "message"),
    [
        ("controlBarrierWait(); controlBarrierArrive();", None),
        ("controlBarrierArrive();", "arrives again without having waited"),
        ("controlBarrierWait();", "waits without having arrived"),
    ],
)
def test_the_halves_of_a_split_barrier_take_turns(between, message):
    result = checked(cases.split_barrier(between=f"float own = a[i] * 2; {between}"))
    assert [each.message for each in result.findings] == ([message] if message else [])


def test_a_split_barrier_of_the_workgroup_does_not_fix_the_subgroup_size():
    assert not depends_on_subgroups(cases.split_barrier().kernel.shader.module, "main", {})


def test_the_flag_for_64_bit_indexing(lavapipe, tmp_path):
    a = numbers(8, F32)
    plain = case("", "d[i] = a[7 - i];", [a], a[::-1])
    write_trace(Trace((replace(plain, kernel=replace(plain.kernel, indexing_64bit=True)),)), tmp_path / "trace")
    trace = open_trace(tmp_path / "trace")
    [result] = replay(trace, lavapipe).dispatches
    assert (result.verdict, result.executed) == ("identical", "lowered")
    assert "shader64BitIndexing" in replay(trace, lavapipe, run=RunOptions(native=True)).dispatches[0].reason
    export(trace, tmp_path / "program")
    assert "shader64BitIndexing" in (tmp_path / "program/reproduce.c").read_text()
    [shader] = (tmp_path / "program").glob("*.spv")
    subprocess.run([program("spirv-val"), "--target-env", "vulkan1.3", shader], check=True)


@pytest.mark.parametrize("name", ["transpose", "untyped"])
def test_minimize_keeps_the_mismatch(name):
    small = minimize(Trace((with_wrong_element(ONE_OF_EACH[name][0]()),)), options=MinimizeOptions(keep_shader=True))
    assert check(small.trace).verdict == "mismatch"


@needs_radv
def test_radv_compiles_them(tmp_path, monkeypatch, capfd):
    trace = Trace(tuple(make() for make, _ in ONE_OF_EACH.values()))
    usual, lowered, messages = compile_validated(trace, tmp_path, monkeypatch, capfd)
    assert [each.status for each in (*usual, *lowered)] == ["ok"] * 20 and not messages
