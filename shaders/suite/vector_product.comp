#version 450
#extension GL_GOOGLE_include_directive : require
// Each invocation multiplies one matrix with its own vector, and adds the bias if BIASED. All is f16 in memory, but for
// a matrix in an optimal layout.
#extension GL_NV_cooperative_vector : require
#include "common.glsl"

layout(constant_id = 1) const uint INPUTS = 16;
layout(constant_id = 2) const uint OUTPUTS = 16;
layout(constant_id = 3) const int READ_AS = 0;
layout(constant_id = 4) const int LAYOUT = 0;
layout(constant_id = 5) const bool BIASED = false;

layout(push_constant) uniform InBytes { uint input_pitch, result_pitch, stride; };
layout(binding = 0) readonly buffer Inputs { uint inputs[]; };
layout(binding = 1) readonly buffer Matrix { uint matrix[]; };
layout(binding = 2) readonly buffer Bias { uint bias[]; };
layout(binding = 3) writeonly buffer Results { float16_t results[]; };

void main() {
    coopvecNV<float16_t, INPUTS> x;
    coopvecNV<float16_t, OUTPUTS> y;
    coopVecLoadNV(x, inputs, gl_GlobalInvocationID.x * input_pitch);
    if (BIASED) {
        coopVecMatMulAddNV(y, x, READ_AS, matrix, 0, READ_AS, bias, 0, gl_ComponentTypeFloat16NV, OUTPUTS, INPUTS, LAYOUT,
                           false, stride);
    } else {
        coopVecMatMulNV(y, x, READ_AS, matrix, 0, READ_AS, OUTPUTS, INPUTS, LAYOUT, false, stride);
    }
    coopVecStoreNV(y, results, gl_GlobalInvocationID.x * result_pitch);
}
