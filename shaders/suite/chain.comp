#version 450
#extension GL_GOOGLE_include_directive : require
// Operations that feed each other, across types, in a two-dimensional workgroup with one tile for each subgroup.
// Every step is stored, since the last one, x / x, would hide an error in the others.
#include "common.glsl"
#include "tile.glsl"

layout(local_size_y_id = 3) in;

layout(binding = 0) readonly buffer Signed { int signed_inputs[]; };
layout(binding = 1) readonly buffer Inputs { T inputs[]; };
layout(binding = 2) writeonly buffer Results { T results[]; };

void main() {
    MATRIX(T) x;
    LOAD(x, inputs, gl_SubgroupID);
#ifdef INTEGER
    MATRIX(int) other;
    LOAD(other, signed_inputs, gl_SubgroupID);
    const MATRIX(T) first = x - MATRIX(T)(-MATRIX(float)(other));
    const MATRIX(T) second = first + first;
    const MATRIX(T) third = second * second;
    const MATRIX(T) fourth = third / third;
#else
    const MATRIX(T) first = x + x;
    const MATRIX(T) second = first * x;
    const MATRIX(T) third = second / x;
    const MATRIX(T) fourth = third - x;
#endif
    STORE(first, results, gl_SubgroupID);
    STORE(second, results, gl_SubgroupID + gl_NumSubgroups);
    STORE(third, results, gl_SubgroupID + 2 * gl_NumSubgroups);
    STORE(fourth, results, gl_SubgroupID + 3 * gl_NumSubgroups);
}
