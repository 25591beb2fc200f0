#version 450
#extension GL_GOOGLE_include_directive : require
// Every invocation adds to memory: its first vector, or with OUTER the outer product of its two vectors.
#extension GL_NV_cooperative_vector : require
#include "common.glsl"

layout(constant_id = 1) const uint ROWS = 16;
layout(constant_id = 2) const uint COLUMNS = 16;

layout(push_constant) uniform Places { uint pitch; };
layout(binding = 0) readonly buffer Operands { T operands[]; };
layout(binding = 1) buffer Sums { T sums[]; };

void main() {
    coopvecNV<T, ROWS> x;
    coopVecLoadNV(x, operands, 2 * gl_GlobalInvocationID.x * pitch);
#ifdef OUTER
    coopvecNV<T, COLUMNS> y;
    coopVecLoadNV(y, operands, (2 * gl_GlobalInvocationID.x + 1) * pitch);
    coopVecOuterProductAccumulateNV(x, y, sums, 0, 0, gl_CooperativeVectorMatrixLayoutTrainingOptimalNV, OUTER);
#else
    coopVecReduceSumAccumulateNV(x, sums, 0);
#endif
}
