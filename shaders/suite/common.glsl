// What every shader of the suite starts with. Constant 0 is the width of the workgroup.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_bfloat16 : enable
#extension GL_EXT_float_e4m3 : enable
#extension GL_EXT_float_e5m2 : enable
#extension GL_EXT_spirv_intrinsics : enable

layout(local_size_x_id = 0) in;

const int ROW_MAJOR = gl_CooperativeMatrixLayoutRowMajor;
