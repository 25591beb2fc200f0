"""Fits a small network to a curve on wgpu: wgpu_regression.py [VARIANT]

Each of 12 steps uploads a batch and runs 8 dispatches. The last line says how far the weights are from NumPy's.

good       no fault
rate       from step 7 on, the host passes a hundred times the learning rate for the output layer
upload     step 5's batch holds a NaN
epsilon    the optimizer divides by a root without an epsilon, which is 0/0 for an input that is always zero
last_term  the products of the backward pass lose their last term
extra      no fault: one more dispatch at the start, whose result nothing uses
"""

import sys

import numpy as np
import wgpu

VARIANT = sys.argv[1] if len(sys.argv) > 1 else "good"
STEPS, BATCH, INPUTS, HIDDEN, RATE = 12, 16, 6, 24, 0.02

device = wgpu.gpu.request_adapter_sync().request_device_sync()
rng = np.random.default_rng(0)


def kernel(name, members, inputs, outputs, body):
    """One invocation for each of `p.count` elements. Binding 0 holds `p`."""
    lines = [f"struct Parameters {{ count: u32, {members} }}", "@group(0) @binding(0) var<uniform> p: Parameters;"]
    for binding, array in enumerate(inputs + outputs, 1):
        access = "read" if array in inputs else "read_write"
        lines.append(f"@group(0) @binding({binding}) var<storage, {access}> {array}: array<f32>;")
    lines.append("@compute @workgroup_size(32) fn main(@builtin(global_invocation_id) thread: vec3u) {")
    lines.append(f"let i = thread.x; if i < p.count {{\n{body}\n}} }}")
    module = device.create_shader_module(label=name, code="\n".join(lines))
    return device.create_compute_pipeline(label=name, layout="auto", compute={"module": module})


def product(name, left, right, terms="p.depth"):
    body = f"""let row = i / p.columns; let column = i % p.columns; var sum = 0.0;
        for (var k = 0u; k < {terms}; k++) {{ sum += a[{left}] * b[{right}]; }}
        c[i] = sum;"""
    return kernel(name, "columns: u32, depth: u32", ["a", "b"], ["c"], body)


RIGHT = "k * p.columns + column"
forward = product("forward", "row * p.depth + k", RIGHT)
gradient = product(
    "gradient", "k * (p.count / p.columns) + row", RIGHT, "p.depth - 1u" if VARIANT == "last_term" else "p.depth"
)
softsign = kernel("softsign", "", [], ["h"], "h[i] /= 1.0 + abs(h[i]);")
residual = kernel("residual", "", ["h", "w", "y"], ["r"], f"""var sum = -y[i];
    for (var k = 0u; k < {HIDDEN}u; k++) {{ sum += h[i * {HIDDEN}u + k] * w[k]; }}
    r[i] = sum / f32(p.count);""")  # fmt: skip
backward = kernel("backward", "columns: u32", ["h", "w", "r"], ["d"], """let slope = 1.0 - abs(h[i]);
    d[i] = r[i / p.columns] * w[i % p.columns] * slope * slope;""")  # fmt: skip
rmsprop = kernel("rmsprop", "rate: f32", ["g"], ["square", "w"], f"""square[i] = 0.9 * square[i] + 0.1 * g[i] * g[i];
    w[i] -= p.rate * g[i] / (sqrt(square[i]){"" if VARIANT == "epsilon" else " + 1e-4"});""")  # fmt: skip


def buffer(values):
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
    return device.create_buffer_with_data(data=np.float32(values), usage=usage)


def dispatch(encoder, pipeline, parameters, *buffers):
    words = b"".join((np.float32 if isinstance(each, float) else np.uint32)(each).tobytes() for each in parameters)
    uniform = device.create_buffer_with_data(data=words.ljust(16, b"\0"), usage=wgpu.BufferUsage.UNIFORM)
    entries = [{"binding": n, "resource": {"buffer": each}} for n, each in enumerate([uniform, *buffers])]
    commands = encoder.begin_compute_pass(label=pipeline.label)
    commands.set_pipeline(pipeline)
    commands.set_bind_group(0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
    commands.dispatch_workgroups(-(-parameters[0] // 32))
    commands.end()


def numpy_step(weights, squares, inputs, targets):
    hidden = inputs @ weights[0]
    hidden /= 1 + abs(hidden)
    residuals = (hidden @ weights[1] - targets) / BATCH
    gradients = inputs.T @ (np.outer(residuals, weights[1]) * (1 - abs(hidden)) ** 2), hidden.T @ residuals
    for weight, square, slope in zip(weights, squares, gradients, strict=True):
        square += 0.1 * (slope**2 - square)
        weight -= RATE * slope / (np.sqrt(square) + 1e-4)


weights = [rng.normal(0, 0.4, (INPUTS, HIDDEN)), rng.normal(0, 0.4, HIDDEN)]
squares = [np.zeros_like(each) for each in weights]
w1, w2 = map(buffer, weights)
square1, square2, g1, g2 = map(buffer, squares * 2)
x, y, r, unused = (buffer(np.zeros(size)) for size in (BATCH * INPUTS, BATCH, BATCH, BATCH))
h, d = (buffer(np.zeros(BATCH * HIDDEN)) for _ in range(2))

for step in range(1, STEPS + 1):
    inputs = rng.uniform(-1, 1, (BATCH, INPUTS))
    inputs[:, -1] = 0
    targets = np.sin(inputs.sum(axis=1))
    numpy_step(weights, squares, inputs, targets)
    if VARIANT == "upload" and step == 5:
        inputs[2, 1] = np.nan
    device.queue.write_buffer(x, 0, np.float32(inputs))
    device.queue.write_buffer(y, 0, np.float32(targets))

    encoder = device.create_command_encoder()
    encoder.push_debug_group(f"step {step}")
    if VARIANT == "extra" and step == 1:
        dispatch(encoder, softsign, [BATCH], unused)
    dispatch(encoder, forward, [BATCH * HIDDEN, HIDDEN, INPUTS], x, w1, h)
    dispatch(encoder, softsign, [BATCH * HIDDEN], h)
    dispatch(encoder, residual, [BATCH], h, w2, y, r)
    dispatch(encoder, backward, [BATCH * HIDDEN, HIDDEN], h, w2, r, d)
    dispatch(encoder, gradient, [INPUTS * HIDDEN, HIDDEN, BATCH], x, d, g1)
    dispatch(encoder, gradient, [HIDDEN, 1, BATCH], h, r, g2)
    dispatch(encoder, rmsprop, [INPUTS * HIDDEN, RATE], g1, square1, w1)
    dispatch(encoder, rmsprop, [HIDDEN, 100 * RATE if VARIANT == "rate" and step >= 7 else RATE], g2, square2, w2)
    encoder.pop_debug_group()
    device.queue.submit([encoder.finish()])

trained = np.concatenate([np.frombuffer(device.queue.read_buffer(each), np.float32) for each in (w1, w2)])
print(f"largest difference from NumPy: {abs(trained - np.concatenate([each.ravel() for each in weights])).max():.3g}")
