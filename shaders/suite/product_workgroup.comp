#version 450
#extension GL_GOOGLE_include_directive : require
// This extension makes it compile to SPIR-V 1.6, where the workgroup size is given by LocalSizeId.
#extension GL_NV_cooperative_matrix2 : require
#include "product.glsl"
