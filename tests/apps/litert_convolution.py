"""Two convolutions on LiteRT's WebGPU accelerator, which keeps its tensors in images."""

import sys
import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.hardware_accelerator import HardwareAccelerator

SIDE, CHANNELS = 8, 4
rng = np.random.default_rng(0)
graph, model = schema.SubGraphT(), schema.ModelT()
graph.tensors, graph.operators = [], []
code = schema.OperatorCodeT()
code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CONV_2D
model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], [code]


def tensor(shape, values=None):
    described, buffer = schema.TensorT(), schema.BufferT()
    described.shape, described.name, described.buffer = list(shape), f"t{len(graph.tensors)}", len(model.buffers)
    buffer.data = None if values is None else values.astype("f4").view("u1").ravel()
    model.buffers.append(buffer)
    graph.tensors.append(described)
    return len(graph.tensors) - 1


def convolve(source, values):
    """Adds a 3×3 convolution without padding. Gives its tensor, and NumPy's result."""
    weights, bias = rng.standard_normal((CHANNELS, 3, 3, CHANNELS)) / 6, rng.standard_normal(CHANNELS)
    windows = np.lib.stride_tricks.sliding_window_view(values, (3, 3), (0, 1))
    result = np.einsum("yxcij,oijc->yxo", windows, weights) + bias
    operator, options = schema.OperatorT(), schema.Conv2DOptionsT()
    options.strideW, options.strideH, options.padding = 1, 1, schema.Padding.VALID
    operator.builtinOptionsType, operator.builtinOptions = schema.BuiltinOptions.Conv2DOptions, options
    operator.inputs = [source, tensor(weights.shape, weights), tensor(bias.shape, bias)]
    operator.outputs = [tensor((1, *result.shape))]
    graph.operators.append(operator)
    return operator.outputs[0], result


picture = rng.standard_normal((SIDE, SIDE, CHANNELS)).astype("f4")
graph.inputs = [tensor((1, *picture.shape))]
output, expected = convolve(*convolve(graph.inputs[0], picture))
graph.outputs = [output]
builder = flatbuffers.Builder()
builder.Finish(model.Pack(builder), b"TFL3")
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "model.tflite").write_bytes(builder.Output())
    compiled = CompiledModel.from_file(str(Path(folder, "model.tflite")), HardwareAccelerator.GPU)
    inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    inputs[0].write(picture.ravel())
    compiled.run_by_index(0, inputs, outputs)
    error = np.abs(outputs[0].read(expected.size, np.float32) - expected.ravel()).max()
sys.exit(0 if error < 0.02 else f"the result is off by {error}")
