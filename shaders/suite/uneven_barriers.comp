#version 450
#extension GL_KHR_shader_subgroup_basic : require
// A subgroup barrier binds only its own subgroup, so subgroups may pass different numbers of them. Matrix kernels do
// where only the edge tiles go through shared memory. Here the second subgroup hands its values on, lane to lane.
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint TURNS = 8;

layout(binding = 0) readonly buffer Values { uint values[]; };
layout(binding = 1) writeonly buffer Results { uint results[]; };
shared uint staged[gl_WorkGroupSize.x];

void main() {
    const uint first = gl_SubgroupID * gl_SubgroupSize, lane = gl_SubgroupInvocationID;
    uint value = values[first + lane];
    for (uint turn = 0; turn < gl_SubgroupID * TURNS; ++turn) {
        staged[first + lane] = value;
        subgroupBarrier();
        value = staged[first + (lane + 1) % gl_SubgroupSize];
        subgroupBarrier();
    }
    results[first + lane] = value;
}
