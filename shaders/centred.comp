#version 450
// D = A * B less the mean of each row of its tile, all row-major. Two subgroups each take one tile, and sum its rows
// across their lanes. A subgroup has at least TILE lanes. Dispatch (n / (2 * TILE) rounded up, m / TILE) groups.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_EXT_shader_explicit_arithmetic_types : require

layout(constant_id = 1) const uint TILE = 8;
// Constant 0 is twice the subgroup size.
layout(local_size_x = 16, local_size_x_id = 0) in;

layout(push_constant) uniform Sizes { uint m, n, k; };
layout(binding = 0) readonly buffer A { float16_t a[]; };
layout(binding = 1) readonly buffer B { float16_t b[]; };
layout(binding = 2) writeonly buffer D { float d[]; };

shared float products[2 * TILE * TILE];

void main() {
    const uint row = gl_WorkGroupID.y * TILE, column = (2 * gl_WorkGroupID.x + gl_SubgroupID) * TILE;
    if (column >= n) return;
    coopmat<float16_t, gl_ScopeSubgroup, TILE, TILE, gl_MatrixUseA> left;
    coopmat<float16_t, gl_ScopeSubgroup, TILE, TILE, gl_MatrixUseB> right;
    coopmat<float, gl_ScopeSubgroup, TILE, TILE, gl_MatrixUseAccumulator> sum =
        coopmat<float, gl_ScopeSubgroup, TILE, TILE, gl_MatrixUseAccumulator>(0);
    for (uint i = 0; i < k; i += TILE) {
        coopMatLoad(left, a, row * k + i, k, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(right, b, i * n + column, n, gl_CooperativeMatrixLayoutRowMajor);
        sum = coopMatMulAdd(left, right, sum);
    }
    const uint own = gl_SubgroupID * TILE * TILE, lane = gl_SubgroupInvocationID;
    coopMatStore(sum, products, own, TILE, gl_CooperativeMatrixLayoutRowMajor);
    subgroupBarrier();
    for (uint i = 0; i < TILE; i++) {
        const float value = lane < TILE ? products[own + i * TILE + lane] : 0.0;
        const float mean = subgroupAdd(value) / TILE;
        if (lane < TILE) d[(row + i) * n + column + lane] = value - mean;
    }
}
