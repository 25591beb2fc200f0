#version 450
#extension GL_GOOGLE_include_directive : require
// Loads a patch of an image of height × width × channels, in each of three ways, and stores it back elsewhere.
#extension GL_NV_cooperative_matrix2 : require
#include "common.glsl"
#include "tile.glsl"

layout(push_constant) uniform Image { uint height, width, channels, row, column, channel; };
layout(binding = 0) readonly buffer Whole { T whole[]; };
layout(binding = 1) writeonly buffer Loaded { T loaded[]; };
layout(binding = 2) writeonly buffer Stored { T stored[]; };

void main() {
    tensorLayoutNV<3> image = setTensorLayoutDimensionNV(createTensorLayoutNV(3), height, width, channels);
    MATRIX(T) matrix;

    // One pixel in each row of the matrix.
    tensorLayoutNV<3> pixels = sliceTensorLayoutNV(image, row, ROWS / 4, column, 4, channel, COLUMNS);
    coopMatLoadTensorNV(matrix, whole, 0, pixels);
    STORE(matrix, loaded, 0);
    coopMatStoreTensorNV(matrix, stored, 0, pixels);

    // Space to depth: 2 × 2 pixels in each row.
    tensorLayoutNV<3> squares = sliceTensorLayoutNV(image, row, ROWS / 2, column, 8, channel, COLUMNS / 4);
    tensorViewNV<5, true, 0, 2, 1, 3, 4> folded = createTensorViewNV(5, true, 0, 2, 1, 3, 4);
    folded = setTensorViewDimensionsNV(folded, ROWS / 4, 2, 4, 2, COLUMNS / 4);
    coopMatLoadTensorNV(matrix, whole, 0, squares, folded);
    STORE(matrix, loaded, 1);

    // Every second pixel of a patch twice as wide, through the view's strides.
    tensorLayoutNV<3> wide = sliceTensorLayoutNV(image, row, ROWS / 4, column, 8, channel, COLUMNS);
    tensorViewNV<2, true, 0, 1> sparse = setTensorViewDimensionsNV(createTensorViewNV(2, true, 0, 1), ROWS, COLUMNS);
    coopMatLoadTensorNV(matrix, whole, 0, wide, setTensorViewStrideNV(sparse, 2 * COLUMNS, 1));
    STORE(matrix, loaded, 2);
}
