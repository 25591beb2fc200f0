#version 450
#extension GL_GOOGLE_include_directive : require
#define SCOPE gl_ScopeSubgroup
#include "product.glsl"
