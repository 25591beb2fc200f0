import re
from dataclasses import replace

import numpy as np
import pytest

import device_cases
from checks import cases
from nvidia import cases as nvidia
from reference_cases import shader
from report.cases import with_wrong_tile
from support import ROOT, gemm, tracetool, tracetool_json
from tracetool.devices.base import RunOptions
from tracetool.errors import UnsupportedError
from tracetool.trace.data import InMemory
from tracetool.trace.model import Dispatch, Recorder, Trace
from tracetool.trace.reader import open_trace
from tracetool.trace.writer import write_trace
from tracetool.workflows.export import export
from tracetool.workflows.replay import replay
from validation import validation_environment, validation_messages


def rounded(output="f32", off_by=0.0):
    """Random inputs, and NumPy's exact product as the recording, which no device gives bit for bit."""
    dispatch, random = gemm(8, 16, 64, output=output), np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in ((8, 64), (64, 16)))
    d = (a.astype(np.float64) @ b).astype(dispatch.array(2).dtype)
    d[2, 3] += off_by
    inputs = [replace(memory, before=InMemory(array)) for memory, array in zip(dispatch.memories, (a, b), strict=False)]
    return replace(dispatch, memories=(*inputs, replace(dispatch.memories[2], after=InMemory(d))))


def test_every_kind_of_dispatch_gives_numpys_answer_and_is_valid_vulkan(tmp_path, reproduce):
    dispatches = [make() for make in device_cases.CASES.values()]
    dispatches += [
        gemm(),
        gemm(inputs="s8", output="s32"),
        gemm(16, 16, 16, tile=(16, 16, 16)),
        rounded(),
        rounded("f16"),
    ]
    export(Trace(tuple(dispatches)), tmp_path / "out")
    done = reproduce(tmp_path / "out", env=validation_environment(tmp_path))
    assert (done.returncode, done.stdout.count("\n  right\n")) == (0, len(dispatches)), done.stdout
    assert validation_messages(done.stdout) == []


def test_wrong_elements_are_printed(tmp_path, reproduce):
    wrong = rounded(off_by=0.5)
    write_trace(Trace((gemm(), wrong)), tmp_path / "bug.zip")
    status, exported = tracetool_json("export", tmp_path / "bug.zip", "-o", tmp_path / "out")
    assert (status, exported["dispatches"]) == (0, [0, 1])
    done = reproduce(tmp_path / "out")
    assert done.returncode == 1
    assert f"[35]: expected {wrong.array(2)[2, 3]:.9g}" in done.stdout and "1 of 128 elements wrong" in done.stdout
    assert reproduce(tmp_path / "out", "--dispatch", 0, "--no-fork").returncode == 0
    assert reproduce(tmp_path / "out", "--device", 9).returncode == 2
    next(file for file in (tmp_path / "out").glob("shader-*")).unlink()
    assert reproduce(tmp_path / "out").returncode == 2


def test_a_faulty_devices_recording_is_not_what_the_program_expects(tmp_path, reproduce):
    exported = export(Trace((with_wrong_tile(),)), tmp_path / "out")
    assert "64 wrong elements" in exported.notes[0]
    assert reproduce(tmp_path / "out").returncode == 0


def test_a_fault_that_only_a_model_shows_does_not_pass(tmp_path, reproduce, lavapipe):
    """A shader that scales by 1% more stands in for the faulty driver."""

    def scaled(factor):
        body = f"""MAT_A(float16_t, 8) x; MAT_B(float16_t, 8) y; MAT_C(float16_t, 8) sum = MAT_C(float16_t, 8)(0);
            for (uint k = 0; k < a.length(); k += 128) {{
                coopMatLoad(x, a, k, 8, ROWS); coopMatLoad(y, a, k + 64, 8, ROWS); sum = coopMatMulAdd(x, y, sum);
            }}
            coopMatStore(sum * float16_t({factor}), b, 0, 8, ROWS);"""
        operands = np.random.default_rng(0).standard_normal(2048).astype("f2")
        return cases.dispatch(body, operands, np.zeros(64, "f2"), types=("float16_t",) * 2)

    faulty = lavapipe.run(scaled(1.515), RunOptions())
    exported = export(Trace((scaled(1.5).with_recording(faulty.outputs, faulty.recorder),)), tmp_path / "out")
    assert "the reference's values are expected" in exported.notes[0]
    assert reproduce(tmp_path / "out").returncode == 0
    next((tmp_path / "out").glob("shader-*")).write_bytes(scaled(1.515).kernel.shader.code)
    done = reproduce(tmp_path / "out")
    assert done.returncode == 125 and "off on average" in done.stdout


def test_a_crash_or_a_hang_exits_1_and_what_cannot_run_125(tmp_path, reproduce):
    foreign_shape, foreign_lanes = gemm(4, 4, 4, tile=(4, 4, 4)), gemm(lanes=32)
    scale = open_trace(ROOT / "traces/scale").dispatches[0]
    folder = tmp_path / "out"
    export(Trace((scale, device_cases.spin(hangs=True), foreign_shape, foreign_lanes)), folder, timeout=0.5)
    assert reproduce(folder, "--dispatch", 0).returncode == 0
    for arguments, device, status, text in [
        ((0,), "lavapipe@26.0.3", 1, "crash"),
        ((1, "--timeout", 1), "lavapipe", 1, "timeout"),
        ((2,), "lavapipe", 125, "the device has no 4×4×4"),
        ((3,), "lavapipe", 125, "subgroups of 32 lanes"),
    ]:
        done = reproduce(folder, "--dispatch", *arguments, device=device)
        assert (done.returncode, text in done.stdout) == (status, True), done.stdout


def test_the_program_asks_for_the_types_of_cooperative_vectors(tmp_path, reproduce, faulty_driver):
    def using(body):
        return nvidia.vectors(body, [np.zeros(64, np.uint32) for _ in range(2)])

    all_listed = "lacks cooperativeVector"  # The feature is asked for last.
    packed = """V<uint, 2> x; V<int, 4> y; coopVecLoadNV(x, a, 0);
        coopVecMatMulNV(y, x, gl_ComponentTypeSignedInt8PackedNV, a, 0, 3, 4, 8, 0, false, 16);
        coopVecStoreNV(y, b, L / 32 * 16);"""
    summed = "V<{}, 4> x; coopVecLoadNV(x, a, 0); coopVecReduceSumAccumulateNV(x, b, 0);"
    refusals = [
        (nvidia.float_layer("f16", "rows"), all_listed),
        (nvidia.materials(), all_listed),
        (using(packed), all_listed),
        (using(summed.format("half")), all_listed),
        (nvidia.quantized_layer(), "has no s8·(f32 as s8)+s32→s32 product"),
        (nvidia.float_layer("f16", "rows", columns=72), "72 is more than the device's maxCooperativeVectorComponents"),
        (using(summed.format("float")), "does not accumulate"),
    ]
    export(Trace(tuple(dispatch for dispatch, _ in refusals)), tmp_path / "out")
    for index, (_, text) in enumerate(refusals):
        done = reproduce(tmp_path / "out", "--dispatch", index, device=faulty_driver, env={"FAULT": "claims vectors"})
        assert (done.returncode, text in done.stdout) == (125, True), done.stdout


def test_the_ranges_are_those_of_the_hardware_that_the_program_runs_on(tmp_path, reproduce):
    """RDNA3 may be a last bit off in a sum of whole numbers. Lavapipe may not, so it cannot give such a value."""
    dispatch = gemm()
    recorded = dispatch.array(2).copy()
    recorded[0, 0] = np.nextafter(recorded[0, 0], np.float32(0))
    dispatches = [dispatch.with_recording({2: InMemory(recorded)}, each) for each in (Recorder("AMD RX 7900"), None)]
    assert export(Trace(dispatches), tmp_path / "out").notes == ()
    assert [reproduce(tmp_path / "out", "--dispatch", index).returncode for index in (0, 1)] == [0, 1]


@pytest.mark.parametrize("output", ["f32", "f16"])
def test_the_program_and_replay_agree_on_results_ever_further_off(output, tmp_path, reproduce, lavapipe):
    offsets = [0, 1e-5, 1e-4, 1e-3, 1e-2] if output == "f32" else [0, 0.03, 0.1, 0.2, 0.3, 0.5, 1, 30]
    dispatches = [rounded(output, off_by) for off_by in offsets]
    export(Trace(dispatches), tmp_path / "out")
    words = re.findall(r"^  (right|inconclusive|mismatch)$", reproduce(tmp_path / "out").stdout, re.MULTILINE)
    verdicts = [each.verdict for each in replay(Trace(dispatches), lavapipe).dispatches]
    assert [word.replace("right", "match") for word in words] == verdicts
    assert {"match", "mismatch"} <= set(verdicts)


def test_an_undefined_result_is_not_a_pass(tmp_path, reproduce):
    export(Trace((device_cases.past_the_range().with_recording({}, None),)), tmp_path / "out")
    done = reproduce(tmp_path / "out")
    assert (done.returncode, "cannot be judged" in done.stdout) == (125, True)


def test_an_amber_script_states_the_dispatch_and_numpys_product(tmp_path):
    dispatch = gemm(8, 16, 8, inputs="s8", output="s32")
    export(Trace((dispatch,)), tmp_path / "out", format="amber")
    lines = (tmp_path / "out/reproduce.amber").read_text().splitlines()
    assert lines[0] == "#!amber"
    assert {"DEVICE_FEATURE CooperativeMatrixFeaturesKHR.cooperativeMatrix", "RUN pipeline 2 1 1"} <= set(lines)
    expected = [int(word) for line in lines if line.startswith("EXPECT") for word in line.split()[5:]]
    assert expected == dispatch.array(2).view(np.uint32).ravel().tolist()


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("pointers", "device addresses"),
        ("base group", "vkCmdDispatchBase"),
        ("specialization", "32 bits"),
        ("null descriptor", "null descriptors"),
        ("robust access", "robustBufferAccess2"),
    ],
)
def test_amber_says_what_it_cannot_express(tmp_path, case, reason):
    with pytest.raises(UnsupportedError, match=reason):
        export(Trace((device_cases.CASES[case](),)), tmp_path / "out", format="amber")
    assert list(tmp_path.iterdir()) == []


def test_the_shader_is_extracted_as_it_is_or_as_text(tmp_path, tile):
    for name in ("a.spv", "a.spvasm"):
        assert tracetool("extract", tile, "--dispatch", 0, "--shader", "-o", tmp_path / name).returncode == 0
    assert (tmp_path / "a.spv").read_bytes() == open_trace(tile).dispatches[0].kernel.shader.code
    assert "OpCooperativeMatrixMulAddKHR" in (tmp_path / "a.spvasm").read_text()
    assert tracetool("extract", tile, "--dispatch", 0, "--shader", "-o", tmp_path / "a.npy").returncode == 2


def test_enormous_push_constants_are_refused(tmp_path):
    kernel = device_cases.kernel(
        device_cases.IN_AND_OUT + "layout(push_constant) uniform P { uint p[1 << 22]; }; void main() { b[0] = p[1]; }"
    )
    with pytest.raises(UnsupportedError, match="bytes of push constants"):
        export(Trace((Dispatch(kernel, (0, 1, 1), (), ()),)), tmp_path / "out")


def recorded_as(body, inputs, recording):
    floats = "layout(binding = 0) readonly buffer A { float a[]; }; layout(binding = 1) buffer B { float b[]; };"
    source = f"{floats} void main() {{ uint i = gl_LocalInvocationIndex; {body} }}"
    inputs, recording = np.float32(inputs), np.float32(recording)
    return shader(source, inputs, np.zeros_like(inputs), width=len(inputs), expected={1: recording})


def test_the_program_passes_what_replay_calls_a_match(tmp_path, reproduce, lavapipe):
    sevenths = np.nextafter(np.float32([1, 2, 0]) / np.float32(7), np.float32(0))
    dispatches = [
        # Whichever of these a device gives, the other recording has a flushed denormal, or another sign of zero.
        recorded_as("b[i] = a[i] < 0 ? 0 : a[i];", [-0.0, 1e-40, 2], [0, 0, 2]),
        recorded_as("b[i] = a[i] < 0 ? 0 : a[i];", [-0.0, 1e-40, 2], [-0.0, 1e-40, 2]),
        recorded_as("b[i] = tanh(a[i]) * (i + 1) / 7;", [100, 200, 0], sevenths),
        recorded_as("if (a[i] / 3 < 1) b[i] = a[i] / 7 * float(i < 2);", [1, 2, 3], sevenths),
    ]
    verdicts = [each.verdict for each in replay(Trace(dispatches), lavapipe).dispatches]
    assert "match" in verdicts[:2] and verdicts[2:] == ["match", "match"]
    assert export(Trace(dispatches), tmp_path / "out").notes == ()
    done = reproduce(tmp_path / "out")
    assert (done.returncode, done.stdout.count("\n  right\n")) == (0, len(dispatches)), done.stdout
