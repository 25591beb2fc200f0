#version 450
// D = scale * (A * B), for one tile.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types : require

layout(local_size_x = 8) in;
layout(constant_id = 0) const uint SIZE = 16;
layout(push_constant) uniform Constants { float scale; };
layout(binding = 0) readonly buffer A { float16_t a[]; };
layout(binding = 1) readonly buffer B { float16_t b[]; };
layout(binding = 2) writeonly buffer D { float d[]; };

#define Tile(type, use) coopmat<type, gl_ScopeSubgroup, SIZE, SIZE, use>

void main() {
    Tile(float16_t, gl_MatrixUseA) x;
    Tile(float16_t, gl_MatrixUseB) y;
    coopMatLoad(x, a, 0, SIZE, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(y, b, 0, SIZE, gl_CooperativeMatrixLayoutRowMajor);
    Tile(float, gl_MatrixUseAccumulator) product = coopMatMulAdd(x, y, Tile(float, gl_MatrixUseAccumulator)(0));
    coopMatStore(product * scale, d, 0, SIZE, gl_CooperativeMatrixLayoutRowMajor);
}
