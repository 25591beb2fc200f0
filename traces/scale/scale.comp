#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };

void main() { y[gl_GlobalInvocationID.x] = 2 * x[gl_GlobalInvocationID.x] + 1; }
