"""Khronos's own tools, as an independent source for the tests of tracetool.spirv."""

import subprocess

from tracetool.spirv.module import Module
from tracetool.toolchain import program
from tracetool.trace.build import glsl_shader

EXTENSIONS = [
    "EXT_shader_explicit_arithmetic_types",
    "EXT_buffer_reference2",
    "EXT_buffer_reference_uvec2",
    "EXT_nonuniform_qualifier",
    "EXT_scalar_block_layout",
    "KHR_cooperative_matrix",
    "KHR_memory_scope_semantics",
    "NV_cooperative_matrix2",
    "NV_cooperative_vector",
]
HEADER = "#version 460\n" + "".join(f"#extension GL_{name} : require\n" for name in EXTENSIONS)


def run_tool(name, content, *options):
    output = [] if name == "spirv-val" else ["-o", "-"]
    done = subprocess.run([program(name), *options, *output, "-"], input=content, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def compiled(source):
    return glsl_shader(HEADER + source).code


def assembled(declarations, body="", *, annotations="", functions="", modes="OpExecutionMode %main LocalSize 1 1 1"):
    text = f"""
        OpCapability Shader
        OpCapability Int64
        OpCapability Float64
        OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %main "main"
        {modes}
        {annotations}
        %void = OpTypeVoid
        %bool = OpTypeBool
        %u32 = OpTypeInt 32 0
        %s32 = OpTypeInt 32 1
        %f32 = OpTypeFloat 32
        %zero = OpConstant %u32 0
        %procedure = OpTypeFunction %void
        {declarations}
        %main = OpFunction %void None %procedure
        %start = OpLabel
        {body}
        OpReturn
        OpFunctionEnd
        {functions}
    """
    return Module.parse(run_tool("spirv-as", text.encode(), "--target-env", "spv1.3"))
