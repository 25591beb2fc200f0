#version 450
#extension GL_GOOGLE_include_directive : require
// max(-x, 1) + 2 on one tile for each workgroup. The negation of the least integer must wrap before max() sees it.
#include "common.glsl"
#include "tile.glsl"

layout(binding = 0) readonly buffer Operands { T operands[]; };
layout(binding = 1) writeonly buffer Results { T results[]; };

void main() {
    MATRIX(T) x;
    LOAD(x, operands, gl_WorkGroupID.x);
    MATRIX(T) y = -x;
    for (int i = 0; i < y.length(); ++i) {
        y[i] = max(y[i], T(1)) + T(2);
    }
    STORE(y, results, gl_WorkGroupID.x);
}
