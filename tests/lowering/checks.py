"""Running a dispatch lowered, with Khronos's validator on what the driver gets."""

import numpy as np

from spirv_tools import run_tool
from support import glsl_kernel
from tracetool.devices.base import RunOptions
from tracetool.trace.build import build_dispatch

FORCED = RunOptions(lower=True)
EXTENSIONS = (
    *("KHR_cooperative_matrix", "KHR_memory_scope_semantics", "EXT_shader_explicit_arithmetic_types"),
    *("EXT_bfloat16", "EXT_float_e4m3", "EXT_float_e5m2", "EXT_buffer_reference2", "EXT_shared_memory_block"),
    *(f"KHR_shader_subgroup_{name}" for name in ("basic", "vote", "ballot", "arithmetic", "clustered", "quad")),
    *(f"KHR_shader_subgroup_{name}" for name in ("shuffle", "shuffle_relative", "rotate")),
    *(f"EXT_shader_subgroup_extended_types_{name}" for name in ("int8", "int64", "float16")),
)
HEADER = "#version 460\n" + "".join(f"#extension GL_{name} : enable\n" for name in EXTENSIONS)
HEADER += """
#define Matrix(type, rows, columns, use) coopmat<type, gl_ScopeSubgroup, rows, columns, use>
#define Sums(type, rows, columns) Matrix(type, rows, columns, gl_MatrixUseAccumulator)
#define ROWS gl_CooperativeMatrixLayoutRowMajor
#define COLUMNS gl_CooperativeMatrixLayoutColumnMajor
"""
NEWEST_SPIRV = "#extension GL_NV_cooperative_matrix2 : enable\n"
"""A shader with this line is compiled to SPIR-V 1.6."""


def dispatch_of(source, arrays, *, lanes, size=None, groups=1, constants=None):
    x, y, z = size or (lanes, 1, 1)
    layout = f"layout(local_size_x = {x}, local_size_y = {y}, local_size_z = {z}) in;\n"
    return build_dispatch(glsl_kernel(HEADER + layout + source, constants, subgroup_size=lanes), (groups, 1, 1), arrays)


def run_lowered(device, dispatch, options=FORCED):
    """The dispatch, with what the device wrote as its recording."""
    route = device.route(dispatch, options)
    assert not isinstance(route.plan, str), route.plan
    if route.executed == "lowered":
        validate(route.dispatch.kernel.shader)
    execution = device.run(dispatch, options)
    assert (execution.status, execution.executed) == ("ok", route.executed), execution.reason
    assert route.executed == "lowered" or dispatch.kernel.subgroup_size in device.info.subgroup_sizes
    return dispatch.with_recording(execution.outputs, None)


def validate(shader):
    environment = "vulkan1.1" if shader.module.header.version <= (1, 3) else "vulkan1.3"
    run_tool("spirv-val", shader.code, "--target-env", environment, "--scalar-block-layout")


def whole_numbers(shape, dtype, seed=0, low=-3, high=4):
    """So small that every correct device gives the same bits."""
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)
