#version 450
// D = max(A * B + bias, 0), all row-major. Four subgroups share a block of 2 by 2 tiles, which they stage through shared
// memory in words of 16 bytes. m, n and k are multiples of a tile. Dispatch (n, m) / (2 * TILE) groups, rounded up.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types : require

layout(constant_id = 1) const uint TILE = 8;
// Constant 0 is four times the subgroup size.
layout(local_size_x = 32, local_size_x_id = 0) in;

layout(push_constant) uniform Sizes { uint m, n, k; };
layout(binding = 0) readonly buffer A { uvec4 a[]; };
layout(binding = 1) readonly buffer B { uvec4 b[]; };
layout(binding = 2) writeonly buffer D { float d[]; };

const float BIAS = 0.5;
const uint PER_WORD = 8, TILE_WORDS = TILE / PER_WORD, BLOCK = 2 * TILE;
shared uvec4 left_block[BLOCK * TILE_WORDS];
shared uvec4 right_block[TILE * 2 * TILE_WORDS];

void stage(uvec2 corner, uint depth) {
    for (uint i = gl_LocalInvocationID.x; i < BLOCK * TILE_WORDS; i += gl_WorkGroupSize.x) {
        const uint row = corner.y + i / TILE_WORDS;
        left_block[i] = row < m ? a[(row * k + depth) / PER_WORD + i % TILE_WORDS] : uvec4(0);
        const uint column = corner.x + i % (2 * TILE_WORDS) * PER_WORD;
        right_block[i] = column < n ? b[((depth + i / (2 * TILE_WORDS)) * n + column) / PER_WORD] : uvec4(0);
    }
}

void main() {
    const uvec2 corner = gl_WorkGroupID.xy * BLOCK, tile = uvec2(gl_SubgroupID % 2, gl_SubgroupID / 2);
    coopmat<float16_t, gl_ScopeSubgroup, TILE, TILE, gl_MatrixUseA> left;
    coopmat<float16_t, gl_ScopeSubgroup, TILE, TILE, gl_MatrixUseB> right;
    coopmat<float, gl_ScopeSubgroup, TILE, TILE, gl_MatrixUseAccumulator> sum =
        coopmat<float, gl_ScopeSubgroup, TILE, TILE, gl_MatrixUseAccumulator>(0);
    for (uint depth = 0; depth < k; depth += TILE) {
        stage(corner, depth);
        barrier();
        coopMatLoad(left, left_block, tile.y * TILE * TILE_WORDS, TILE_WORDS, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(right, right_block, tile.x * TILE_WORDS, 2 * TILE_WORDS, gl_CooperativeMatrixLayoutRowMajor);
        sum = coopMatMulAdd(left, right, sum);
        barrier();
    }
    const uvec2 place = corner + tile * TILE;
    if (place.x >= n || place.y >= m) return;
    for (int i = 0; i < sum.length(); i++) sum[i] = max(sum[i] + BIAS, 0.0);
    coopMatStore(sum, d, place.y * n + place.x, n, gl_CooperativeMatrixLayoutRowMajor);
}
