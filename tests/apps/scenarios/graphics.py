"""Dispatches among drawing commands."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from gpu import SHADER_USAGE, STORAGE, barrier, ffi, pointer, vk

from tracetool import toolchain

VERTEX_SHADER = """#version 450
layout(location = 0) in float value;
layout(push_constant) uniform P { float factor; };
layout(binding = 0) writeonly buffer Out { float scaled[]; };
void main() { scaled[gl_VertexIndex] = value * factor; gl_PointSize = 1.0; }
"""
GRAPHICS, VERTEX = vk.VK_PIPELINE_BIND_POINT_GRAPHICS, vk.VK_SHADER_STAGE_VERTEX_BIT


def _pipeline(gpu, layout):
    with tempfile.TemporaryDirectory() as folder:
        command = [toolchain.program("glslang"), "--stdin", "--quiet", "-V", "-S", "vert"]
        subprocess.run(command, input=VERTEX_SHADER, text=True, cwd=folder, check=True)
        module = gpu.module(Path(folder, "vert.spv").read_bytes())
    inputs = vk.VkPipelineVertexInputStateCreateInfo(
        pVertexBindingDescriptions=[vk.VkVertexInputBindingDescription()],
        pVertexAttributeDescriptions=[vk.VkVertexInputAttributeDescription(format=vk.VK_FORMAT_R32_SFLOAT)],
    )
    dynamic = [vk.VK_DYNAMIC_STATE_VERTEX_INPUT_BINDING_STRIDE, vk.VK_DYNAMIC_STATE_PRIMITIVE_TOPOLOGY]
    info = vk.VkGraphicsPipelineCreateInfo(
        pStages=[vk.VkPipelineShaderStageCreateInfo(stage=VERTEX, module=module, pName="main")],
        pVertexInputState=inputs,
        pInputAssemblyState=vk.VkPipelineInputAssemblyStateCreateInfo(),
        pRasterizationState=vk.VkPipelineRasterizationStateCreateInfo(rasterizerDiscardEnable=True, lineWidth=1.0),
        pDynamicState=vk.VkPipelineDynamicStateCreateInfo(pDynamicStates=dynamic),
        layout=layout,
    )
    return vk.keep(vk.vkCreateGraphicsPipelines(gpu.device, ffi.NULL, 1, [info], None))[0]


def state_that_is_set_before_a_dispatch_and_drawn_with_after_it(gpu):
    binding = vk.VkDescriptorSetLayoutBinding(descriptorType=STORAGE, descriptorCount=1, stageFlags=VERTEX)
    set_layout = vk.vkCreateDescriptorSetLayout(
        gpu.device, vk.VkDescriptorSetLayoutCreateInfo(pBindings=[binding]), None
    )
    info = vk.VkPipelineLayoutCreateInfo(
        pSetLayouts=[set_layout], pPushConstantRanges=[vk.VkPushConstantRange(stageFlags=VERTEX, size=4)]
    )
    layout = vk.vkCreatePipelineLayout(gpu.device, info, None)
    values = np.arange(16, dtype=np.float32)
    vertices = gpu.buffer(values, usage=SHADER_USAGE | vk.VK_BUFFER_USAGE_VERTEX_BUFFER_BIT)
    job, out = gpu.job(), gpu.buffer(np.zeros(4, np.float32))
    with gpu.running() as commands:
        vk.vkCmdBindPipeline(commands, GRAPHICS, _pipeline(gpu, layout))
        vk.vkCmdBindDescriptorSets(
            commands, GRAPHICS, layout, 0, 1, [gpu.descriptor_set(set_layout, out.info())], 0, None
        )
        vk.vkCmdSetPrimitiveTopology(commands, vk.VK_PRIMITIVE_TOPOLOGY_POINT_LIST)
        for stride in (4, 8):
            vk.vkCmdBindVertexBuffers2(commands, 0, 1, [vertices.handle], [4], None, [stride])
        vk.vkCmdPushConstants(commands, layout, VERTEX, 0, 4, pointer(np.float32([3])))
        job.dispatch(commands)
        area = vk.VkRect2D(extent=vk.VkExtent2D(width=1, height=1))
        vk.vkCmdBeginRendering(commands, vk.VkRenderingInfo(renderArea=area, layerCount=1))
        vk.vkCmdDraw(commands, 4, 1, 0, 0)
        vk.vkCmdEndRendering(commands)
        barrier(commands)
    np.testing.assert_array_equal(out.get(values[:4]), 3 * values[1:9:2])
    gpu.check(job.output, job.expected)
