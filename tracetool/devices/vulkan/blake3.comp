#version 450
// The BLAKE3 hash of each chunk of a range, one workgroup to a chunk. After a change here, make blake3.spv with:
//   glslang --target-env vulkan1.1 -g0 -o blake3.spv blake3.comp
// It needs no feature, and stays within the limits that every device has.

layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer Content { uint content[]; };
layout(binding = 1) writeonly buffer Digests { uint digests[]; };
layout(push_constant) uniform Range { uint first_word, size, first_digest; };

// What BLAKE3 calls a chunk is a leaf here, since a chunk is the trace's.
const uint THREADS = 128u, BLOCK = 64u, LEAF = 1024u, CHUNK = 256u * LEAF, DIGEST_WORDS = 5u;
const uint LEAF_START = 1u, LEAF_END = 2u, PARENT = 4u, ROOT = 8u;
const uvec4 IV_LOW = uvec4(0x6A09E667u, 0xBB67AE85u, 0x3C6EF372u, 0xA54FF53Au);
const uvec4 IV_HIGH = uvec4(0x510E527Fu, 0x9B05688Cu, 0x1F83D9ABu, 0x5BE0CD19u);

shared uvec4 lows[CHUNK / LEAF], highs[CHUNK / LEAF];
uvec4 low, high;       // The chaining value.
uvec4 m0, m1, m2, m3;  // The message block.

#define ROTATED(value, count) ((value) >> count | (value) << (32u - count))
#define HALF_MIX(words, first, second) \
    a += b + words; d ^= a; d = ROTATED(d, first); c += d; b ^= c; b = ROTATED(b, second)

void compress(uint counter, uint length, uint flags) {
    uvec4 a = low, b = high, c = IV_LOW, d = uvec4(counter, 0u, length, flags);
    for (uint round = 0u; round < 7u; round++) {
        HALF_MIX(uvec4(m0.xz, m1.xz), 16u, 12u);
        HALF_MIX(uvec4(m0.yw, m1.yw), 8u, 7u);
        b = b.yzwx; c = c.zwxy; d = d.wxyz;  // The diagonals become columns.
        HALF_MIX(uvec4(m2.xz, m3.xz), 16u, 12u);
        HALF_MIX(uvec4(m2.yw, m3.yw), 8u, 7u);
        b = b.wxyz; c = c.zwxy; d = d.yzwx;
        uvec4 n0 = uvec4(m0.z, m1.z, m0.w, m2.z), n1 = uvec4(m1.w, m0.x, m1.x, m3.y);
        uvec4 n2 = uvec4(m0.y, m2.w, m3.x, m1.y), n3 = uvec4(m2.y, m3.z, m3.w, m2.x);
        m0 = n0; m1 = n1; m2 = n2; m3 = n3;
    }
    low = a ^ c;
    high = b ^ d;
}

// The word at this byte of the range, with zeros past the range's end.
uint last_word(uint at) {
    if (at >= size) return 0u;
    uint word = content[first_word + at / 4u];
    return size - at < 4u ? word & ((1u << 8u * (size - at)) - 1u) : word;
}

uvec4 words(uint at) {
    uint index = first_word + at / 4u;
    if (at + 16u <= size) return uvec4(content[index], content[index + 1u], content[index + 2u], content[index + 3u]);
    uvec4 found;
    for (uint lane = 0u; lane < 4u; lane++) found[lane] = last_word(at + 4u * lane);
    return found;
}

void main() {
    uint thread = gl_LocalInvocationID.x, start = gl_WorkGroupID.x * CHUNK, end = min(start + CHUNK, size);
    uint leaves = (end - start + LEAF - 1u) / LEAF;
    for (uint leaf = thread; leaf < leaves; leaf += THREADS) {
        uint first = start + leaf * LEAF, last = min(first + LEAF, end);
        low = IV_LOW; high = IV_HIGH;
        for (uint at = first; at < last; at += BLOCK) {
            m0 = words(at); m1 = words(at + 16u); m2 = words(at + 32u); m3 = words(at + 48u);
            uint ending = leaves == 1u ? LEAF_END | ROOT : LEAF_END;
            compress(leaf, min(last - at, BLOCK), (at == first ? LEAF_START : 0u) | (last - at <= BLOCK ? ending : 0u));
        }
        lows[leaf] = low; highs[leaf] = high;
    }
    // A parent takes the place of its left child. A node without a sibling waits for the next level.
    for (uint step = 1u; step < leaves; step *= 2u) {
        barrier();
        uint left = 2u * step * thread, right = left + step;
        if (right < leaves) {
            m0 = lows[left]; m1 = highs[left]; m2 = lows[right]; m3 = highs[right];
            low = IV_LOW; high = IV_HIGH;
            compress(0u, BLOCK, 2u * step < leaves ? PARENT : PARENT | ROOT);
            lows[left] = low; highs[left] = high;
        }
    }
    if (thread == 0u) {
        uint at = (first_digest + gl_WorkGroupID.x) * DIGEST_WORDS;
        low = lows[0]; high = highs[0];
        digests[at] = low.x; digests[at + 1u] = low.y; digests[at + 2u] = low.z; digests[at + 3u] = low.w;
        digests[at + 4u] = high.x;
    }
}
