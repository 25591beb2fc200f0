#version 450
#extension GL_GOOGLE_include_directive : require
// One result vector for each component-wise operation on an invocation's two vectors of type T.
#extension GL_NV_cooperative_vector : require
#include "common.glsl"

layout(constant_id = 1) const uint LENGTH = 8;

layout(push_constant) uniform Places { uint pitch; };
layout(binding = 0) readonly buffer Operands { T operands[]; };
layout(binding = 1) writeonly buffer Results { T results[]; };

#define VECTOR coopvecNV<T, LENGTH>
#define AT(slot) (((slot) * gl_WorkGroupSize.x + gl_LocalInvocationIndex) * pitch)
#define PUT(slot, value) coopVecStoreNV(value, results, AT(slot))

void main() {
    VECTOR x, y, z;
    coopVecLoadNV(x, operands, AT(0));
    coopVecLoadNV(y, operands, AT(1));
    for (int i = 0; i < x.length(); ++i) {
        z[i] = x[x.length() - 1 - i];
    }
    PUT(0, x + y);
    PUT(1, x - y);
    PUT(2, x * y);
    PUT(3, -x);
    PUT(4, x * y[0]);
    PUT(5, min(x, y));
    PUT(6, max(x, y));
    PUT(7, z);
#ifdef INTEGER
    PUT(8, (x & y) | ~(x ^ VECTOR(T(5))));
    PUT(9, (x << (y & VECTOR(T(3)))) >> VECTOR(T(1)));
#else
    PUT(8, fma(x, y, z));
    PUT(9, step(x, y));
#endif
}
