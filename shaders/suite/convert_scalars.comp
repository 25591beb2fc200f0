#version 450
#extension GL_GOOGLE_include_directive : require
// Converts f32 to the small float type T and back, one number in each invocation, infinities and NaN included.
#include "common.glsl"

// SignedZeroInfNanPreserve, without which a conversion need not keep them.
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);

layout(binding = 0) readonly buffer Wide { float wide[]; };
layout(binding = 1) readonly buffer Small { T small[]; };
layout(binding = 2) writeonly buffer Narrowed { T narrowed[]; };
layout(binding = 3) writeonly buffer Widened { float widened[]; };

void main() {
    const uint i = gl_GlobalInvocationID.x;
#ifdef SATURATE
    T result;
    saturatedConvertEXT(result, wide[i]);
    narrowed[i] = result;
#else
    narrowed[i] = T(wide[i]);
#endif
    widened[i] = float(small[i]);
}
