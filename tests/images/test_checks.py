"""The checks and `explain` see images as they see buffers."""

from dataclasses import replace

import numpy as np
import pytest

from faulty_compiler import with_fault
from image_dispatches import CASES, HEAD, RESULT, dispatch, filtered, numbers
from support import glsl_kernel
from tracetool import Trace, build_dispatch, explain
from tracetool.trace.build import Texels
from tracetool.trace.data import InMemory
from tracetool.trace.images import Sampler
from tracetool.trace.model import Recorder
from tracetool.workflows.check import check

IMAGE = "layout(binding = 0, r32ui) uniform {} uimage2D t; layout(binding = 1) buffer R {{ uint result[]; }};"


def checked(work, device=None):
    [result] = check(Trace((work,)), device).dispatches
    return result


def on_counts(body, qualifier="", **state):
    head = HEAD.replace("local_size_x = 1", "local_size_x = 4")
    kernel = glsl_kernel(f"{head}{IMAGE.format(qualifier)} void main() {{ {body} }}", **state)
    return build_dispatch(kernel, (1, 1, 1), [Texels(numbers((2, 4), "u4"), "R32_UINT"), np.zeros(4, "u4")])


@pytest.mark.parametrize("name", CASES)
def test_correct_shaders_are_clean(name):
    result = checked(CASES[name]())
    assert (result.findings, result.notes, result.blame) == ((), (), "none")


EXCHANGE = "imageStore(t, P.xy, uvec4(P.x)); memoryBarrierImage(); barrier(); result[P.x] = imageLoad(t, P.xy ^ 1).x;"
EXCHANGE = EXCHANGE.replace("P.xy ^ 1", "ivec2(P.x ^ 1, 0)")
FAULTS = {
    "race": ("race", "imageStore(t, P.yy, uvec4(P.x));"),
    "race with a read": ("race", EXCHANGE.replace("barrier();", "")),
    "not coherent": ("not-coherent", EXCHANGE),
    "atomic outside": ("out-of-bounds", "imageAtomicAdd(t, P.xy + 1, 1);"),
    "undefined texel": ("uninitialized", "uvec4 v; if (P.x > 0) v = uvec4(1); imageStore(t, P.xy, v);"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faults_are_found(name):
    kind, body = FAULTS[name]
    result = checked(on_counts(body))
    assert ([each.kind for each in result.findings], result.blame) == ([kind], "shader")


def test_what_vulkan_allows_is_no_finding(lavapipe):
    robust = {"robust": frozenset(["images"])}
    for work in (
        on_counts(EXCHANGE, "coherent"),
        on_counts("imageStore(t, P.xy - ivec2(1, 0), uvec4(7));"),
        on_counts("imageAtomicAdd(t, P.xy + 1, 1);", **robust),
        on_counts("result[P.x] = imageLoad(t, P.xy + 1).x;", **robust),
        on_counts("uint v = imageLoad(t, P.xy + 1).x; result[P.x] = P.x < 3 ? v : 0;"),
    ):
        result = checked(work, lavapipe)
        assert (result.findings, result.notes, result.blame) == ((), (), "none")


def test_a_read_outside_an_image_is_blamed_only_where_it_gave_no_zero(lavapipe):
    work = on_counts("result[P.x] = imageLoad(t, P.xy + 1).x;")
    result = checked(work, lavapipe)
    assert (result.findings, result.blame) == ((), "none")
    assert "texel (4, 1) of binding 0, outside its 4×2 R32_UINT" in result.notes[0]
    clamped = replace(work.memories[1], after=InMemory(work.array(0)[1, [1, 2, 3, 3]]))
    assert checked(replace(work, memories=(work.memories[0], clamped))).blame == "shader"


def test_a_wrong_texel_is_the_drivers_fault():
    work = replace(CASES["rgba8"](), recorder=Recorder("Some GPU", executed="native"))
    wrong = work.array(1).copy()
    wrong[1, 2, 3] += 2
    memories = (work.memories[0], replace(work.memories[1], after=InMemory(wrong)))
    assert checked(replace(work, memories=memories)).blame == "driver"


@pytest.mark.parametrize(("driver", "blame"), [("llvmpipe", "driver"), ("radv", "undetermined")])
def test_a_filtered_result_accuses_only_a_driver_whose_filter_is_known(driver, blame):
    right = filtered()
    wrong = {index: InMemory(np.full(each.size, 0x44, np.uint8)) for index, each in right.recording.items()}
    [checked] = check(Trace((right.with_recording(wrong, Recorder("A device", driver)),))).dispatches
    assert (checked.verdict, checked.blame) == ("mismatch", blame)


def test_each_lane_picks_its_own_image_and_sampler(lavapipe):
    source = f"""#extension GL_EXT_nonuniform_qualifier : enable
    layout(binding = 0) uniform texture2D t[2]; {RESULT} layout(binding = 2) uniform sampler s[2];
    vec4 at(int image, int way) {{
        return textureLod(nonuniformEXT(sampler2D(t[nonuniformEXT(image)], s[nonuniformEXT(way)])), vec2(1.25), 0);
    }}
    void main() {{ result[P.x] = at(P.x % 2, P.x / 2); }}"""
    head, (first, second) = HEAD.replace("local_size_x = 1", "local_size_x = 4"), numbers((2, 2, 2, 4))
    images = [Texels(each, "R32G32B32A32_SFLOAT") for each in (first, second)]
    expected = np.array([first[1, 1], second[1, 1], first[0, 0], second[0, 0]])
    arrays = [images[0], 0 * expected, Sampler(), images[1], Sampler(address_modes=("repeat",) * 3)]
    work = build_dispatch(glsl_kernel(head + source), (1, 1, 1), arrays, {1: expected})
    further = (replace(each, binding=to, element=1) for each, to in zip(work.buffers[3:], (0, 2), strict=True))
    work = replace(work, buffers=(*work.buffers[:3], *further))
    for device in (None, lavapipe):
        result = checked(work, device)
        assert (result.verdict, result.findings, result.blame) == ("identical", (), "none")


def test_a_null_descriptor_reads_as_zeros_and_swallows_writes():
    work = on_counts("imageStore(t, P.xy, uvec4(5)); result[P.x] = 1 + imageLoad(t, P.xy).x + imageSize(t).x;")
    null, result = replace(work.buffers[0], size=0, image=None, shape=None), work.memories[1]
    memories = (work.memories[0], replace(result, after=InMemory(np.ones(4, "u4"))))
    found = checked(replace(work, buffers=(null, work.buffers[1]), memories=memories))
    assert (found.verdict, found.findings) == ("identical", ())


def roots(read, picture):
    source = f"""layout(binding = 0) uniform sampler2D t; layout(binding = 1, rgba16f) uniform writeonly image2D target;
    void main() {{ imageStore(target, P.xy, sqrt({read})); }}"""
    format = "R16G16B16A16_SFLOAT"
    arrays = [Texels(picture, format, sampler=Sampler("linear", "linear")), Texels(np.zeros_like(picture), format)]
    return Trace((dispatch(source, (3, 2), arrays, {}),))


def test_explain_finds_the_instruction_that_made_a_texels_nan():
    picture = numbers((2, 3, 4), "f2")
    picture[1, 2, 1] = -4
    origin = explain(roots("texelFetch(t, P.xy, 0)", picture), 0).origin
    assert (origin.kind, origin.operands[0].value, origin.invocation.group) == ("instruction", -4, (2, 1, 0))
    assert "Sqrt" in origin.instruction.text


@pytest.mark.parametrize("read", ["texelFetch(t, P.xy, 0)", "textureLod(t, P.xy / 3.1, 0)"])
def test_explain_follows_a_nan_into_an_image(read):
    picture = numbers((2, 3, 4), "f2")
    picture[0, 1, 2] = np.nan
    origin = explain(roots(read, picture), 0).origin
    assert origin.kind == "host" and "OpImage" in origin.instruction.text


@pytest.mark.parametrize("op", ["OpImageSampleExplicitLod", "OpFDiv", "OpExtInst"])
def test_explain_names_the_instruction_that_a_device_gets_wrong(lavapipe, op):
    trace = roots("textureLod(t, P.xy / 3.1, 0)", numbers((2, 3, 4), "f2"))
    module = trace.dispatches[0].kernel.shader.module
    target = [each for each in module.instructions if each.op == op and not module.is_non_semantic(each)][-1]
    departure = explain(trace, with_fault(lavapipe, target.id, "result")).departure
    assert departure.instruction.text.startswith(f"%{target.id} =")


def test_atomics_on_64_bits_and_on_floats(lavapipe):
    head = "".join(
        f"#extension GL_EXT_shader_{each} : require\n"
        for each in ("image_int64", "explicit_arithmetic_types", "atomic_float")
    )
    source = f"""{head} layout(binding = 0, r64ui) uniform u64image1D most;
    layout(binding = 1, r32f) uniform image1D sum;
    void main() {{ imageAtomicMax(most, P.x % 2, uint64_t(P.x) << 40 | 1);
        imageAtomicAdd(sum, P.x % 2, 0.25 * P.x); }}"""
    arrays = [Texels(np.zeros(2, "u8"), "R64_UINT", "1d"), Texels(np.zeros(2, "f4"), "R32_SFLOAT", "1d")]
    work = dispatch(source, (9,), arrays, {0: np.uint64([8 << 40 | 1, 7 << 40 | 1]), 1: np.float32([5, 4])})
    assert [checked(work, device).verdict for device in (None, lavapipe)] == ["identical"] * 2
