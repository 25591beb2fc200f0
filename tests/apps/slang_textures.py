"""Textures with slangpy: a bilinear resize, a mip chain, a 3D table of colors, and a histogram in an image."""

import numpy as np
import slangpy as spy

SOURCE = """
Texture2D<float4> source;
Texture3D<float4> table;
SamplerState smooth;
[format("rgba16f")] RWTexture2D<float4> target;
[format("rgba16f")] RWTexture2D<float4> larger;
[format("r32ui")] RWTexture2D<uint> counts;

[shader("compute")] [numthreads(4, 4, 1)]
void grade(uint2 id : SV_DispatchThreadID) {
    let color = source.SampleLevel(smooth, (id + 0.5) / 16, 0);
    target[id] = table.SampleLevel(smooth, color.rgb * 0.75 + 0.125, 0);
}

[shader("compute")] [numthreads(4, 4, 1)]
void halve(uint2 id : SV_DispatchThreadID) {
    let at = 2 * id;
    target[id] = (larger[at] + larger[at + uint2(1, 0)] + larger[at + uint2(0, 1)] + larger[at + 1]) / 4;
}

[shader("compute")] [numthreads(4, 4, 1)]
void count(uint2 id : SV_DispatchThreadID) {
    InterlockedAdd(counts[uint2(source.Load(int3(id, 1)).rg * 3.99)], 1);
}
"""

device = spy.Device(type=spy.DeviceType.vulkan)
module = device.load_module_from_source("textures", SOURCE)
READ, WRITTEN = spy.TextureUsage.shader_resource, spy.TextureUsage.unordered_access


def run(entry, size, **variables):
    kernel = device.create_compute_kernel(device.link_program([module], [module.entry_point(entry)]))
    kernel.dispatch(thread_count=[size, size, 1], vars=variables)


def texture(format, size, usage, **more):
    return device.create_texture(format=format, width=size, height=size, usage=usage, **more)


def halved(image):
    return image.reshape(len(image) // 2, 2, -1, 2, 4).mean((1, 3))


photograph = np.random.default_rng(0).integers(0, 256, (32, 32, 4), np.uint8)
blue, green, red = np.indices((4, 4, 4), np.float16) / 3
negative = np.stack([1 - red, 1 - green, 1 - blue, np.ones_like(red)], -1)
source = texture(spy.Format.rgba8_unorm, 32, READ, data=photograph)
table = texture(spy.Format.rgba16_float, 4, READ, type=spy.TextureType.texture_3d, depth=4, data=negative)
chain = texture(spy.Format.rgba16_float, 16, READ | WRITTEN, mip_count=3)
counts = texture(spy.Format.r32_uint, 4, READ | WRITTEN, data=np.zeros((4, 4), np.uint32))
levels = [chain.create_view(mip=level, mip_count=1) for level in range(3)]

run("grade", 16, source=source, table=table, smooth=device.create_sampler(), target=levels[0])
for level in (1, 2):
    run("halve", 16 >> level, larger=levels[level - 1], target=levels[level])
run("count", 8, source=chain, counts=counts)

expected = halved(halved(1 - halved(photograph / 255)))
assert np.abs(chain.to_numpy(mip=2)[..., :3] - expected[..., :3]).max() < 0.02
assert counts.to_numpy().sum() == 64
