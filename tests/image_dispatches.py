"""Dispatches on images whose recordings are NumPy's. The values are such that every correct device gives those bits."""

from dataclasses import replace

import numpy as np

from support import glsl_kernel
from tracetool.trace.build import Texels, build_dispatch
from tracetool.trace.data import InMemory
from tracetool.trace.images import Sampler
from tracetool.trace.model import Buffer, Dispatch, Memory
from tracetool.trace.texel_formats import texel_format

HEAD = "#version 460\n#define P ivec3(gl_GlobalInvocationID)\nlayout(local_size_x = 1) in;\n"
RESULT = "layout(binding = 1) buffer R { vec4 result[]; };\n"


def numbers(shape, type="f4", most=200):
    return np.random.default_rng(len(shape)).integers(0, most, shape).astype(type)


def dispatch(source, groups, arrays, expected):
    return build_dispatch(glsl_kernel(HEAD + source), (*groups, 1, 1)[:3], arrays, expected)


def mirror(format="R8G8B8A8_UNORM", qualifier="rgba8", type="u1", prefix="", channels=4):
    """Turns a 5×3 image from left to right."""
    picture = numbers((3, 5, channels), type, 100)
    source = f"""layout(binding = 0, {qualifier}) uniform readonly {prefix}image2D source;
    layout(binding = 1, {qualifier}) uniform writeonly {prefix}image2D target;
    void main() {{ imageStore(target, ivec2(4 - P.x, P.y), imageLoad(source, P.xy)); }}"""
    return dispatch(source, (5, 3), [Texels(picture, format), Texels(0 * picture, format)], {1: picture[:, ::-1]})


def increment(type, glsl, shape, coordinate):
    """Adds to each texel, in place, a number that tells its coordinates."""
    before = numbers(shape, "u4")
    z, y, x = np.indices((1, 1, *shape)[-3:])
    source = f"""layout(binding = 0, r32ui) uniform {glsl} texels;
    void main() {{ imageStore(texels, {coordinate}, imageLoad(texels, {coordinate}) + P.x + 10 * P.y + 100 * P.z); }}"""
    after = (before + (x + 10 * y + 100 * z).reshape(shape)).astype("u4")
    return dispatch(source, shape[::-1], [Texels(before, "R32_UINT", type)], {0: after})


def sample(glsl, expression, texels, expected):
    expected = np.asarray(expected, "f4").reshape(-1, 4)
    source = f"layout(binding = 0) uniform {glsl} t;\n{RESULT}void main() {{ result[P.x] = vec4({expression}); }}"
    return dispatch(source, (len(expected),), [texels, 0 * expected], {1: expected})


def filtered():
    row = numbers((1, 4, 4), "f2")
    texels = Texels(row, "R16G16B16A16_SFLOAT", sampler=Sampler("linear", "linear", address_modes=("repeat",) * 3))
    return sample("sampler2D", "textureLod(t, vec2(P.x / 4.0, 0.5), 0)", texels, (row + np.roll(row, 1, 1)) / 2)


def mip_levels():
    levels = [numbers((2, 4 >> level, 8 >> level, 4)) + level for level in range(3)]
    texels = Texels(levels, "R32G32B32A32_SFLOAT", "2d-array", Sampler())
    return sample("sampler2DArray", "textureLod(t, vec3(1, 1, 1), P.x)", texels, [each[1, -1, -1] for each in levels])


def part_of_an_image():
    """A view of the last two levels of the second layer."""
    whole = mip_levels()
    view = replace(whole.buffers[0].image, base_level=1, levels=2, base_layer=1, layers=1)
    expected = whole.array(1)[1:]
    part = sample("sampler2DArray", "textureLod(t, vec3(1, 1, 0), P.x)", np.zeros(1), expected)
    buffer = replace(whole.buffers[0], offset=view.start, size=view.size, image=view)
    return replace(part, memories=(whole.memories[0], part.memories[1]), buffers=(buffer, part.buffers[1]))


def next_level():
    """Reads one level of an image and writes the next, through views of other formats than the image's."""
    levels = [numbers((4, 4), "u4"), np.zeros((2, 2), "u4")]
    source = """layout(binding = 0, r32ui) uniform uimage2D large; layout(binding = 1, r32ui) uniform uimage2D small;
    void main() { imageStore(small, P.xy, imageLoad(large, 2 * P.xy)); }"""
    whole = dispatch(source, (2, 2), [Texels(levels, "R32_UINT")], {})
    view = whole.buffers[0].image
    image = replace(view.image, format=texel_format("R8G8B8A8_UNORM"))
    views = [replace(view, image=image, base_level=level, levels=1) for level in range(2)]
    buffers = tuple(
        Buffer(0, n, 0, each.start, each.size, shape=each.shape, image=each) for n, each in enumerate(views)
    )
    after = InMemory(np.concatenate([levels[0].ravel(), levels[0][::2, ::2].ravel()]))
    return Dispatch(whole.kernel, whole.groups, (Memory(whole.memories[0].before, after),), buffers)


def cube():
    faces = numbers((6, 1, 1, 4))
    direction = "mat3(1 - 2 * (P.x % 2))[P.x / 2]"
    texels = Texels(faces, "R32G32B32A32_SFLOAT", "cube", Sampler())
    return sample("samplerCube", f"textureLod(t, {direction}, 0)", texels, faces)


def swizzled():
    row = numbers((3, 4), "i2")
    texels = Texels(row, "R16G16B16A16_SINT", "1d", Sampler(), swizzle="b1r0")
    return sample("isampler1D", "texelFetch(t, P.x, 0)", texels, [(b, 1, r, 0) for r, _, b, _ in row])


def separate_sampler():
    row = numbers((1, 2, 4))
    source = f"""layout(binding = 0) uniform texture2D t; {RESULT} layout(binding = 2) uniform sampler s;
    void main() {{ result[P.x] = textureLod(sampler2D(t, s), vec2(P.x + 0.5, 0.5), 0); }}"""
    sampler = Sampler(address_modes=("clamp-to-border",) * 3, border_color="float-opaque-white", unnormalized=True)
    expected = np.concatenate([row[0], np.ones((1, 4), "f4")])
    return dispatch(source, (3,), [Texels(row, "R32G32B32A32_SFLOAT"), 0 * expected, sampler], {1: expected})


def uniform_texel_buffer():
    pairs = numbers((5, 2), "f2")
    texels = Texels(pairs, "R16G16_SFLOAT", "buffer")
    return sample("samplerBuffer", "texelFetch(t, P.x)", texels, [(r, g, 0, 1) for r, g in pairs])


def histogram():
    values = numbers((64,), "u4", 8)
    source = """layout(binding = 0, r32ui) uniform uimage2D counts; layout(binding = 1) buffer V { uint values[]; };
    void main() { imageAtomicAdd(counts, ivec2(values[P.x] % 4, values[P.x] / 4), 1); }"""
    counts = np.bincount(values, minlength=8).astype("u4").reshape(2, 4)
    return dispatch(source, (64,), [Texels(0 * counts, "R32_UINT"), values], {0: counts})


CASES = {
    "rgba8": mirror,
    "rgba16f": lambda: mirror("R16G16B16A16_SFLOAT", "rgba16f", "f2"),
    "r8ui": lambda: mirror("R8_UINT", "r8ui", "u1", "u", 1),
    "rg16i": lambda: mirror("R16G16_SINT", "rg16i", "i2", "i", 2),
    "rgb10_a2": lambda: mirror("A2B10G10R10_UNORM_PACK32", "rgb10_a2", "u4", channels=1),
    "1d": lambda: increment("1d", "uimage1D", (7,), "P.x"),
    "1d-array": lambda: increment("1d-array", "uimage1DArray", (2, 7), "P.xy"),
    "2d-array": lambda: increment("2d-array", "uimage2DArray", (2, 3, 5), "P"),
    "3d": lambda: increment("3d", "uimage3D", (2, 3, 5), "P"),
    "cube-array": lambda: increment("cube-array", "uimageCubeArray", (12, 2, 2), "P"),
    "storage texel buffer": lambda: increment("buffer", "uimageBuffer", (9,), "P.x"),
    **{
        each.__name__: each
        for each in (
            *(filtered, mip_levels, part_of_an_image, next_level, cube, swizzled, separate_sampler),
            *(uniform_texel_buffer, histogram),
        )
    },
}
