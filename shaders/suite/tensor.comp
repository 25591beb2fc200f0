#version 450
#extension GL_GOOGLE_include_directive : require
// Each workgroup has a slice of a two-dimensional tensor. It loads that slice of `whole` over the tile `dense` into its
// tile of `loaded`, and stores `dense` into that slice of its part of `stored`.
#extension GL_NV_cooperative_matrix2 : require
#include "common.glsl"
#include "tile.glsl"

layout(constant_id = 3) const uint CLAMP = 0;
// 0: no view. 1: the slice is smaller than the matrix, which is clipped to it. 2: the slice is transposed.
layout(constant_id = 4) const uint VIEW = 0;

struct Slice { int row, column; uint height, width, clip_row, clip_column; };

layout(push_constant) uniform Tensor { uint height, width, stride, size, clamp_value; };
layout(binding = 0) readonly buffer Slices { Slice slices[]; };
layout(binding = 1) readonly buffer Whole { T whole[]; };
layout(binding = 2) readonly buffer Dense { T dense[]; };
layout(binding = 3) writeonly buffer Loaded { T loaded[]; };
layout(binding = 4) writeonly buffer Stored { T stored[]; };

void main() {
    const Slice slice = slices[gl_WorkGroupID.x];
    tensorLayoutNV<2, CLAMP> tensor = createTensorLayoutNV(2, CLAMP);
    tensor = setTensorLayoutDimensionNV(tensor, height, width);
    tensor = setTensorLayoutStrideNV(tensor, stride, 1);
    tensor = setTensorLayoutClampValueNV(tensor, clamp_value);
    // In two steps, since offsets add up while spans replace each other.
    tensor = sliceTensorLayoutNV(tensor, 1, height, 2, width);
    tensor = sliceTensorLayoutNV(tensor, slice.row - 1, slice.height, slice.column - 2, slice.width);

    MATRIX(T) tile, matrix;
    LOAD(tile, dense, 0);
    matrix = tile;
    const uint own = gl_WorkGroupID.x * size;
    if (VIEW == 0) {
        coopMatLoadTensorNV(matrix, whole, 0, tensor);
        coopMatStoreTensorNV(tile, stored, own, tensor);
    } else if (VIEW == 1) {
        tensorViewNV<2, false, 0, 1> view = createTensorViewNV(2, false, 0, 1);
        view = setTensorViewClipNV(view, slice.clip_row, slice.height, slice.clip_column, slice.width);
        coopMatLoadTensorNV(matrix, whole, 0, tensor, view);
        coopMatStoreTensorNV(tile, stored, own, tensor, view);
    } else {
        tensorViewNV<2, false, 1, 0> view = createTensorViewNV(2, false, 1, 0);
        coopMatLoadTensorNV(matrix, whole, 0, tensor, view);
        coopMatStoreTensorNV(tile, stored, own, tensor, view);
    }
    STORE(matrix, loaded, gl_WorkGroupID.x);
}
