// D = A * B + C, with one workgroup for each tile of D. A, C and D are row-major.
// B_BITS and A_BITS are the unsigned integers that are as wide as B_TYPE and A_TYPE.
#include "common.glsl"

layout(constant_id = 1) const uint M = 8;
layout(constant_id = 2) const uint N = 8;
layout(constant_id = 3) const uint K = 8;
// 0: A and B are arrays of their own types. 1: they are arrays of unsigned integers with the same bits.
// 2: each word of B holds PACKING elements of one column, from consecutive rows.
layout(constant_id = 4) const uint STORAGE = 0;
layout(constant_id = 5) const uint PACKING = 1;

layout(push_constant) uniform Sizes { uint n, k; };
layout(binding = 0) readonly buffer A { A_TYPE a[]; };
layout(binding = 0) readonly buffer ABits { A_BITS a_bits[]; };
layout(binding = 1) readonly buffer B { B_TYPE b[]; };
layout(binding = 1) readonly buffer BBits { B_BITS b_bits[]; };
layout(binding = 2) readonly buffer C { C_TYPE c[]; };
layout(binding = 3) writeonly buffer D { D_TYPE d[]; };

shared B_BITS unpacked[STORAGE == 2 ? K * N : 1];

#define LEFT coopmat<A_TYPE, SCOPE, M, K, gl_MatrixUseA>
#define RIGHT coopmat<B_TYPE, SCOPE, K, N, gl_MatrixUseB>
#define SUM(type) coopmat<type, SCOPE, M, N, gl_MatrixUseAccumulator>

#ifdef MIXED_OPERANDS
// GLSL's own function has no result of another type than C's. This allows one step over K.
spirv_instruction(id = 4459) SUM(D_TYPE) mixedMulAdd(LEFT a, RIGHT b, SUM(C_TYPE) c, spirv_literal int operands);
#endif

void main() {
    const uint row = gl_WorkGroupID.y * M, column = gl_WorkGroupID.x * N;
    LEFT left;
    RIGHT right;
    SUM(C_TYPE) sum;
    coopMatLoad(sum, c, row * n + column, n, ROW_MAJOR);
    for (uint i = 0; i < k; i += K) {
        if (STORAGE == 1) {
            coopMatLoad(left, a_bits, row * k + i, k, ROW_MAJOR);
        } else {
            coopMatLoad(left, a, row * k + i, k, ROW_MAJOR);
        }
        if (STORAGE == 0) {
            coopMatLoad(right, b, i * n + column, n, ROW_MAJOR);
        } else if (STORAGE == 1) {
            coopMatLoad(right, b_bits, i * n + column, n, ROW_MAJOR);
        } else {
            for (uint at = gl_LocalInvocationIndex; at < K * N; at += gl_WorkGroupSize.x) {
                const uint depth = i + at / N;
                unpacked[at] = b_bits[(depth / PACKING * n + column + at % N) * PACKING + depth % PACKING];
            }
            barrier();
            coopMatLoad(right, unpacked, 0, N, ROW_MAJOR);
            barrier();
        }
#ifdef MIXED_OPERANDS
        coopMatStore(mixedMulAdd(left, right, sum, MIXED_OPERANDS), d, row * n + column, n, ROW_MAJOR);
    }
#else
        sum = coopMatMulAdd(left, right, sum, OPERANDS);
    }
    coopMatStore(sum, d, row * n + column, n, ROW_MAJOR);
#endif
}
