#version 450
#extension GL_GOOGLE_include_directive : require
// One result tile for each element-wise operation on two tiles of type T.
#include "common.glsl"
#include "tile.glsl"

layout(binding = 0) readonly buffer Operands { T operands[]; };
layout(binding = 1) writeonly buffer Results { T results[]; };

void main() {
    MATRIX(T) x, y;
    LOAD(x, operands, 0);
    LOAD(y, operands, 1);
    const T scalar = operands[0];

    STORE(x + y, results, 0);
    STORE(x - y, results, 1);
    STORE(x * y, results, 2);
    STORE(x / y, results, 3);
    STORE(-x, results, 4);
    STORE(y * scalar, results, 5);
    STORE(MATRIX(T)(scalar), results, 6);
    STORE(MATRIX(T)(T(7)), results, 7);

    // Which invocation holds which element is the device's choice, so every element is treated alike.
    MATRIX(T) z = x;
    for (int i = 0; i < z.length(); ++i) {
        z[i] = y[i] - z[i];
    }
    STORE(z, results, 8);

    // A device may hold an element in several invocations, but each must be somewhere.
    STORE(MATRIX(T)(T(uint(x.length()) * gl_SubgroupSize >= TILE ? 1 : 0)), results, 9);
}
