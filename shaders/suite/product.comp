#version 450
#extension GL_GOOGLE_include_directive : require
// Compiles to SPIR-V 1.3, where the workgroup size is the WorkgroupSize built-in over LocalSize 1 1 1.
#include "product.glsl"
