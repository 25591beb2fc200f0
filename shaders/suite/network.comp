#version 450
#extension GL_GOOGLE_include_directive : require
// Each invocation passes its neighbour's vector through networks of one, two and three layers, without and with bias.
// The hidden layers are square. INPUT and RESULT are component types; PACKED says that INPUT holds four bytes.
#extension GL_NV_cooperative_vector : require
#include "common.glsl"

layout(constant_id = 1) const uint INPUTS = 16;
layout(constant_id = 2) const uint OUTPUTS = 16;
layout(constant_id = 4) const int INPUT_AS = 0;
layout(constant_id = 5) const int MATRIX_AS = 0;
layout(constant_id = 6) const int BIAS_AS = 0;
layout(constant_id = 7) const int LAYOUT = 0;
layout(constant_id = 8) const bool TRANSPOSE = false;
layout(constant_id = 9) const uint SHARED_WORDS = 4;

layout(push_constant) uniform InBytes {
    uint input_pitch, result_pitch, offset, hidden_stride, last_stride, bias_offset;
};
layout(binding = 0) readonly buffer Inputs { uint inputs[]; };
layout(binding = 1) readonly buffer First { uint first[]; };
layout(binding = 2) readonly buffer Second { uint second[]; };
layout(binding = 3) readonly buffer Last { uint last[]; };
layout(binding = 4) readonly buffer Bias { uint bias[]; };
layout(binding = 5) writeonly buffer Results { RESULT results[]; };

shared uint exchange[SHARED_WORDS];

#ifdef PACKED
const uint WORDS = (INPUTS + 3) / 4;
#define VECTOR coopvecNV<INPUT, WORDS>
#else
#define VECTOR coopvecNV<INPUT, INPUTS>
#endif
#define HIDDEN coopvecNV<RESULT, INPUTS>

// Both keep few enough bits that the next layer is exact in every type.
VECTOR activate(HIDDEN x, bool rectify) {
#ifdef INTEGER
    x = clamp(x >> HIDDEN(RESULT(3)), HIDDEN(RESULT(rectify ? 0 : LOWEST)), HIDDEN(RESULT(15)));
#else
    x = min(max(x, HIDDEN(RESULT(rectify ? 0 : -1))), HIDDEN(RESULT(1)));
#endif
#ifdef PACKED
    VECTOR words = VECTOR(0);
    for (uint i = 0; i < INPUTS; ++i) {
        words[i / 4] |= (uint(x[i]) & 0xff) << 8 * (i % 4);
    }
    return words;
#else
    return VECTOR(x);
#endif
}

#define PLAIN(to, x, matrix, rows, stride) coopVecMatMulNV(to, x, INPUT_AS, matrix, offset, MATRIX_AS, rows, INPUTS, LAYOUT, TRANSPOSE, stride)
#define BIASED(to, x, matrix, rows, stride) coopVecMatMulAddNV(to, x, INPUT_AS, matrix, offset, MATRIX_AS, bias, bias_offset, BIAS_AS, rows, INPUTS, LAYOUT, TRANSPOSE, stride)
#define FINISH(LAYER, x, slot) LAYER(y, x, last, OUTPUTS, last_stride); coopVecStoreNV(y, results, ((slot) * count + own) * result_pitch)

void main() {
    const uint own = gl_LocalInvocationIndex, count = gl_WorkGroupSize.x;
    VECTOR start, x;
    coopVecLoadNV(start, inputs, own * input_pitch);
    coopVecStoreNV(start, exchange, own * input_pitch);
    barrier();
    coopVecLoadNV(start, exchange, (own + 1) % count * input_pitch);

    HIDDEN hidden;
    coopvecNV<RESULT, OUTPUTS> y;
    FINISH(PLAIN, start, 0);
    PLAIN(hidden, start, first, INPUTS, hidden_stride);
    x = activate(hidden, false);
    FINISH(PLAIN, x, 1);
    PLAIN(hidden, x, second, INPUTS, hidden_stride);
    FINISH(PLAIN, activate(hidden, true), 2);

    FINISH(BIASED, start, 3);
    BIASED(hidden, start, first, INPUTS, hidden_stride);
    x = activate(hidden, false);
    FINISH(BIASED, x, 4);
    BIASED(hidden, x, second, INPUTS, hidden_stride);
    FINISH(BIASED, activate(hidden, true), 5);
}
