#version 450
#extension GL_GOOGLE_include_directive : require
#include "twice.glsl"
layout(constant_id = 2) const float BIAS = 0;
layout(push_constant) uniform P { uint count; float scale; };
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { TYPE b[]; };
layout(set = 1, binding = 0) uniform C { float c; };
layout(binding = 2) writeonly buffer D { float d[]; };
void main() {
    for (uint i = 0; i < count; i++) d[i] = twice(a[i]) + scale * b[i] + c + BIAS;
}
