#version 450
#extension GL_GOOGLE_include_directive : require
// The operations of VK_NV_cooperative_matrix2 on square accumulators of type T. Each group is a feature of its own.
#extension GL_NV_cooperative_matrix2 : require
#include "common.glsl"
#include "tile.glsl"

layout(binding = 0) readonly buffer Operands { T operands[]; };
layout(binding = 1) writeonly buffer Results { RESULT results[]; };

T add(const in T a, const in T b) { return a + b; }
T larger(const in T a, const in T b) { return max(a, b); }
T place(const in uint row, const in uint column, const in T x) { return x + T(row) - T(2 * column); }
T blend(const in uint row, const in uint column, const in T x, const in T y, const in T scale) {
    return row > column ? x * scale : y;
}

void main() {
    MATRIX(T) x, y, z;
    LOAD(x, operands, 0);
    LOAD(y, operands, 1);
#if defined(REDUCTIONS)
    coopMatReduceNV(z, x, gl_CooperativeMatrixReduceRowNV, add);
    STORE(z, results, 0);
    coopMatReduceNV(z, x, gl_CooperativeMatrixReduceColumnNV, add);
    STORE(z, results, 1);
    coopMatReduceNV(z, y, gl_CooperativeMatrixReduceRowAndColumnNV, larger);
    STORE(z, results, 2);
#elif defined(POOLING)
    const uint HALF = ROWS / 2;
    coopmat<T, SCOPE, HALF, HALF, USE> pooled;
    coopMatReduceNV(pooled, x, gl_CooperativeMatrixReduce2x2NV, add);
    coopMatStore(pooled, results, 0, HALF, ROW_MAJOR);
#elif defined(PER_ELEMENT)
    coopMatPerElementNV(z, x, place);
    STORE(z, results, 0);
    coopMatPerElementNV(z, x, blend, y, T(3));
    STORE(z, results, 1);
#else
#define AS(use) coopmat<RESULT, SCOPE, ROWS, COLUMNS, use>
    STORE(AS(gl_MatrixUseA)(x), results, 0);
    STORE(AS(gl_MatrixUseB)(x), results, 1);
#ifdef TRANSPOSE
    AS(gl_MatrixUseB) transposed;
    coopMatTransposeNV(transposed, y);
    STORE(transposed, results, 2);
#endif
#endif
}
