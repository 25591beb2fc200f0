import numpy as np
import pytest

from image_dispatches import CASES, HEAD, RESULT, numbers
from support import tracetool_json
from tracetool import Trace, open_trace, write_trace
from tracetool.built import load_table
from tracetool.errors import TraceError
from tracetool.trace.texel_formats import texel_format

SHADER = f"""{HEAD} layout(binding = 0) uniform sampler2D source; layout(binding = 1, r32f) uniform image2D target;
void main() {{ imageStore(target, P.xy, round(255 * textureLod(source, (P.xy + 0.5) / vec2(5, 3), 0).gggg)); }}"""
PICTURE = numbers((3, 5, 4), "u1")


def hand_written(folder, *buffers, shader=SHADER):
    (folder / "s.comp").write_text(shader)
    np.save(folder / "picture.npy", PICTURE)
    np.save(folder / "green.npy", PICTURE[..., 1].astype("f4"))
    np.save(folder / "doubles.npy", PICTURE[..., 1].astype("f8"))
    lines = "".join(f"      - {{{each}}}\n" for each in buffers)
    (folder / "trace.yaml").write_text(
        f"format: 2\ndispatches:\n  - shader: s.comp\n    groups: [5, 3]\n    buffers:\n{lines}"
    )
    return folder


def test_every_format_has_the_layout_that_the_registry_gives():
    from vulkan_object import get_vulkan_object

    known = 0
    for name, theirs in get_vulkan_object().formats.items():
        try:
            ours = texel_format(name)
        except TraceError:
            continue
        known += 1
        assert ours.name in load_table("vulkan")["formats"]
        assert (ours.size, *ours.block) == (theirs.blockSize, *map(int, (theirs.blockExtent or (1, 1))[:2])), name
        if not ours.is_compressed and "E5" not in name:
            bits = sorted((each.type, int(each.bits)) for each in theirs.components)
            assert sorted((each.name, each.bits) for each in ours.components) == bits, name
    assert known > 180


@pytest.mark.parametrize("copies", [1, 12])
def test_short_and_long_traces_keep_views_and_samplers(tmp_path, copies):
    dispatches = tuple(make() for make in CASES.values()) * copies
    write_trace(Trace(dispatches), tmp_path / "t.zip")
    for ours, stored in zip(dispatches, open_trace(tmp_path / "t.zip").dispatches, strict=True):
        described = [[(b.offset, b.size, b.image, b.sampler) for b in each.buffers] for each in (ours, stored)]
        assert described[0] == described[1]


@pytest.mark.parametrize(
    "target",
    [
        "expected: green.npy",
        "image: {extent: [5, 3]}, expected: green.npy",
        "image: {format: r32_sfloat}, expected: green.npy",
    ],
)
def test_the_array_and_the_shader_tell_the_image(tmp_path, target):
    hand_written(tmp_path, "binding: 0, data: picture.npy, sampler: {}", f"binding: 1, {target}")
    [dispatch] = open_trace(tmp_path).dispatches
    assert [str(each.image) for each in dispatch.buffers] == ["5×3 R8G8B8A8_UNORM 2d image", "5×3 R32_SFLOAT 2d image"]
    status, result = tracetool_json("replay", tmp_path, "--device", "lavapipe")
    assert (status, result["verdict"]) == (0, "identical")


def test_inline_texels_take_the_type_of_the_format(tmp_path):
    shader = f"{HEAD} layout(binding = 0) uniform samplerBuffer t; {RESULT}"
    shader += "void main() { result[0] = texelFetch(t, 0); }"
    buffers = "binding: 0, image: {format: R16G16_SFLOAT}, values: [1, 2, 3, 4]", "binding: 1, size: 16"
    [dispatch] = open_trace(hand_written(tmp_path, *buffers, shader=shader)).dispatches
    np.testing.assert_array_equal(dispatch.array(0), np.array([[1, 2], [3, 4]], "f2"), strict=True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("data: picture.npy", "is a combined image sampler in the shader; add `sampler`"),
        ("data: picture.npy, sampler: {}, image: {format: RGBA8}", "'RGBA8' is no texel format"),
        ("data: picture.npy, sampler: {}, image: {format: R8G8_UNORM}", r"the shape \[3, 5, 4\] is not that of a 2d"),
        ("data: doubles.npy, sampler: {}, image: {format: R32_SFLOAT}", "holds f64, but the shader uses f32"),
        ("data: green.npy, sampler: {}, image: {format: R32_UINT}", "texels are f32, but R32_UINT holds u32"),
        ("data: picture.npy, sampler: {}, image: {extent: [4, 3]}", "has 60 bytes, but a 4×3 R8G8B8A8_UNORM 2d image"),
        ("data: picture.npy, sampler: {}, image: {extent: [3, 5]}", r"has the `extent` \[5, 3\], with the width first"),
        ("data: picture.npy, sampler: {}, image: {layers: 3}", "`layers` is 3, but the content has 1"),
        ("data: picture.npy, sampler: {filter: LINEAR}", "cannot be 'LINEAR'; give one of nearest, linear, cubic$"),
        ("data: picture.npy, sampler: {address: clamp}", "give one of repeat, mirrored-repeat, clamp-to-edge"),
        ("data: green.npy, sampler: {}, image: {format: D32_SFLOAT, view_format: R32_SFLOAT}", "no view in another"),
        ("size: 60, sampler: {}", "add `format` to `image`"),
        ("sampler: {}, image: {format: R8_UNORM, extent: [4, 3], levels: 4}", "at most 3 levels"),
        ("sampler: {}, image: {format: R8_UNORM, extent: [4, 3], layers: 2}", "a 2d view cannot have 2 layers"),
        ("sampler: {}, image: {format: R8_UNORM, extent: [4, 3], view_levels: [1, 1]}", "within the image's 1"),
        ("sampler: {}, image: {format: R8_UNORM, extent: [4, 3], type: cube}", "must be square"),
        ("sampler: {}, image: {format: R8_UNORM, extent: [4000000, 4000000]}", "pass the limit"),
        ("sampler: {}, image: {format: R8_UNORM, extent: [4], type: buffer}", "but the shader uses a combined"),
        ("data: picture.npy, sampler: {address: repeat, unnormalized: true}", "an unnormalized sampler"),
        ("data: picture.npy, sampler: {filtre: linear}", "did you mean `filter`"),
    ],
)
def test_a_wrong_image_is_refused_with_its_line(tmp_path, source, message):
    hand_written(tmp_path, f"binding: 0, {source}", "binding: 1, expected: green.npy")
    with pytest.raises(TraceError, match=rf"trace.yaml:[56]: .*{message}"):
        open_trace(tmp_path)


def test_dispatches_share_an_image_by_its_name(tmp_path):
    hand_written(tmp_path)
    main = "void main() { result[0] = texelFetch(t, P.xy + 2, 0); }"
    (tmp_path / "sum.comp").write_text(f"{HEAD} layout(binding = 0) uniform sampler2D t; {RESULT} {main}")
    with (tmp_path / "trace.yaml").open("a") as file:
        file.write(f"""
      - {{binding: 0, data: picture.npy, sampler: {{}}}}
      - {{binding: 1, name: green, image: {{extent: [5, 3]}}}}
  - shader: sum.comp
    groups: [1]
    buffers:
      - {{binding: 0, name: green, sampler: {{}}}}
      - {{binding: 1, expected: [{PICTURE[2, 2, 1]}, 0, 0, 1]}}
""")
    status, result = tracetool_json("replay", tmp_path, "--device", "lavapipe")
    assert (status, result["dispatches"][1]["verdict"]) == (0, "identical")
