#version 450
#extension GL_GOOGLE_include_directive : require
// Each workgroup has a window, a whole number of tiles, in a larger matrix. It loads that window of `whole` into its
// part of `loaded`, and stores `dense` into that window of its part of `stored`.
#ifdef POINTERS
#extension GL_EXT_buffer_reference2 : require
#endif
#include "common.glsl"
#include "tile.glsl"

layout(constant_id = 3) const int LAYOUT = 0;
// 0: a buffer of T. 1: the same buffer as words, in which offsets and strides then count. 2: shared memory.
layout(constant_id = 4) const uint PLACE = 0;
layout(constant_id = 5) const uint WHOLE_SIZE = 1;
layout(constant_id = 6) const uint PER_WORD = 1;

struct Window { uint row, column, height, width, stride; };

#ifdef POINTERS
layout(buffer_reference, buffer_reference_align = 1) buffer Bytes { uint8_t first; };
layout(buffer_reference, buffer_reference_align = ALIGNMENT) buffer Elements { T at[]; };
layout(push_constant) uniform Arguments { uint dense_stride, dense_size; Bytes whole_start, stored_start; };
#else
layout(push_constant) uniform Arguments { uint dense_stride, dense_size; };
#endif
layout(binding = 0) readonly buffer Windows { Window windows[]; };
layout(binding = 1) readonly buffer Whole { T whole[]; };
layout(binding = 1) readonly buffer WholeWords { uint whole_words[]; };
layout(binding = 2) readonly buffer Dense { T dense[]; };
layout(binding = 3) writeonly buffer Loaded { T loaded[]; };
layout(binding = 4) buffer Stored { T stored[]; };
layout(binding = 4) buffer StoredWords { uint stored_words[]; };

shared T staged[PLACE == 2 ? WHOLE_SIZE : 1];

#define EACH_ELEMENT(i) for (uint i = gl_LocalInvocationIndex; i < WHOLE_SIZE; i += gl_WorkGroupSize.x)
#define EACH_TILE(i) for (uint i = gl_SubgroupID; i < window.height / ROWS * across; i += gl_NumSubgroups)

Window window;
uint across;

uint inWhole(uint tile) {
    const uint row = window.row + tile / across * ROWS, column = window.column + tile % across * COLUMNS;
    return LAYOUT == ROW_MAJOR ? row * window.stride + column : column * window.stride + row;
}

uint inDense(uint tile) {
    return tile / across * ROWS * dense_stride + tile % across * COLUMNS;
}

void main() {
    window = windows[gl_WorkGroupID.x];
    across = window.width / COLUMNS;
    const uint own = gl_WorkGroupID.x * WHOLE_SIZE;
    MATRIX(T) matrix;

    if (PLACE == 2) {
        EACH_ELEMENT(i) staged[i] = whole[i];
        barrier();
    }
    EACH_TILE(i) {
#ifdef POINTERS
        coopMatLoad(matrix, Elements(whole_start + inWhole(i) * SIZE).at, 0, window.stride, LAYOUT);
#else
        if (PLACE == 0) coopMatLoad(matrix, whole, inWhole(i), window.stride, LAYOUT);
        if (PLACE == 1) coopMatLoad(matrix, whole_words, inWhole(i) / PER_WORD, window.stride / PER_WORD, LAYOUT);
        if (PLACE == 2) coopMatLoad(matrix, staged, inWhole(i), window.stride, LAYOUT);
#endif
        coopMatStore(matrix, loaded, gl_WorkGroupID.x * dense_size + inDense(i), dense_stride, ROW_MAJOR);
    }

    if (PLACE == 2) {
        barrier();
        EACH_ELEMENT(i) staged[i] = stored[own + i];
        barrier();
    }
    EACH_TILE(i) {
        coopMatLoad(matrix, dense, inDense(i), dense_stride, ROW_MAJOR);
        const uint at = own + inWhole(i);
#ifdef POINTERS
        coopMatStore(matrix, Elements(stored_start + at * SIZE).at, 0, window.stride, LAYOUT);
#else
        if (PLACE == 0) coopMatStore(matrix, stored, at, window.stride, LAYOUT);
        if (PLACE == 1) coopMatStore(matrix, stored_words, at / PER_WORD, window.stride / PER_WORD, LAYOUT);
        if (PLACE == 2) coopMatStore(matrix, staged, inWhole(i), window.stride, LAYOUT);
#endif
    }
    if (PLACE == 2) {
        barrier();
        EACH_ELEMENT(i) stored[own + i] = staged[i];
    }
}
