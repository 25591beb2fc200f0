#version 450
#extension GL_GOOGLE_include_directive : require
// Loads a slice of a quantized matrix, whose blocks hold a scale and 2 × 4 numbers of four bits.
#extension GL_NV_cooperative_matrix2 : require
#extension GL_EXT_buffer_reference : require
#include "common.glsl"
#include "tile.glsl"

struct Block { float scale; uint numbers; };

layout(push_constant) uniform Tensor { uint height, width, row, column; };
layout(buffer_reference, buffer_reference_align = 8) readonly buffer BlockPointer { Block block; };
layout(binding = 0) readonly buffer Blocks { Block blocks[]; };
layout(binding = 1) writeonly buffer Loaded { T loaded[]; };

T decode(const in BlockPointer pointer, const in uint block[2], const in uint inner[2]) {
    const uint number = pointer.block.numbers >> 4 * (4 * inner[0] + inner[1]) & 15;
    return T(pointer.block.scale * float(number) + float(block[0]) - float(2 * block[1]));
}

void main() {
    tensorLayoutNV<2> tensor = setTensorLayoutBlockSizeNV(createTensorLayoutNV(2), 2, 4);
    tensor = setTensorLayoutDimensionNV(tensor, height, width);
    MATRIX(T) matrix;
    coopMatLoadTensorNV(matrix, blocks, 0, sliceTensorLayoutNV(tensor, row, ROWS, column, COLUMNS), decode);
    STORE(matrix, loaded, 0);
}
