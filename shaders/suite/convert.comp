#version 450
#extension GL_GOOGLE_include_directive : require
// Converts tiles of type FROM to each of the types in TARGETS, a list of X(type, binding).
// Each target has its own source tile, since what it can hold differs.
#include "common.glsl"
#include "tile.glsl"

layout(binding = 0) readonly buffer Sources { FROM sources[]; };
#define X(type, n) layout(binding = n) writeonly buffer Results##n { type results##n[]; };
TARGETS
#undef X

#ifdef SATURATE
#define CONVERT(type, to, from) saturatedConvertEXT(to, from)
#else
#define CONVERT(type, to, from) to = MATRIX(type)(from)
#endif

void main() {
    MATRIX(FROM) from;
#define X(type, n) { MATRIX(type) to; LOAD(from, sources, n - 1); CONVERT(type, to, from); STORE(to, results##n, 0); }
    TARGETS
}
