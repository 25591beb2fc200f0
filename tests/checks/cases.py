"""Small shaders with one fault each, or with something that only looks like one."""

import numpy as np

from support import glsl_kernel
from tracetool.trace.build import build_dispatch
from tracetool.trace.model import Recorder, Trace
from tracetool.workflows.check import check

EXTENSIONS = [
    "KHR_cooperative_matrix",
    "KHR_memory_scope_semantics",
    "KHR_shader_subgroup_basic",
    "KHR_shader_subgroup_arithmetic",
    "KHR_shader_subgroup_shuffle",
    "EXT_shader_explicit_arithmetic_types",
    "EXT_buffer_reference",
]
HEADER = (
    "#version 460\n"
    + "".join(f"#extension GL_{name} : require\n" for name in EXTENSIONS)
    + """
#define I gl_GlobalInvocationID.x
#define L gl_LocalInvocationIndex
#define ROWS gl_CooperativeMatrixLayoutRowMajor
#define COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#define MAT_A(type, size) coopmat<type, gl_ScopeSubgroup, size, size, gl_MatrixUseA>
#define MAT_B(type, size) coopmat<type, gl_ScopeSubgroup, size, size, gl_MatrixUseB>
#define MAT_C(type, size) coopmat<type, gl_ScopeSubgroup, size, size, gl_MatrixUseAccumulator>
"""
)
A_GPU = Recorder("Some GPU", "some driver", "1.2")


def dispatch(
    body,
    a,
    b,
    *,
    shared="",
    types=("float", "float"),
    lanes=8,
    groups=1,
    expected=None,
    size=8,
    sharing="",
    prelude="",
    **state,
):
    """`body` reads a[] and writes b[]. Its first line is line 1."""
    source = f"""{HEADER}{prelude}
        layout(local_size_x = {lanes}) in;
        layout(binding = 0) readonly buffer A {{ {types[0]} a[]; }};
        layout(binding = 1) {sharing} buffer B {{ {types[1]} b[]; }};
        {shared}
        void main() {{
        #line 1
        {body}
        }}"""
    kernel = glsl_kernel(source, subgroup_size=size, **state)
    return build_dispatch(kernel, (groups, 1, 1), [a, b], None if expected is None else {1: expected})


def counting(count, type=np.float32):
    return np.arange(1, count + 1).astype(type)


def zeros(count, type=np.float32):
    return np.zeros(count, type)


def checked(work, device=None, **options):
    [result] = check(Trace((work,)), device, **options).dispatches
    return result


def kinds(result):
    return {finding.kind for finding in result.findings}
