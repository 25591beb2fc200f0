"""Run a small convolution network with ncnn's Vulkan back end, check it against NumPy, and print the result's hash."""

import hashlib
import tempfile
from pathlib import Path

import ncnn
import numpy as np

# Convolution's parameters: 0 outputs, 1 kernel size, 3 stride, 4 padding, 5 bias, 6 weight count, 9 activation.
MODEL = """7767517
5 5
Input image 0 1 image
Convolution wide 1 1 image x 0=32 1=3 4=1 5=1 6=4608 9=1
Convolution strided 1 1 x y 0=32 1=3 3=2 4=1 5=1 6=9216 9=1
Pooling pool 1 1 y z 0=0 1=2 2=2
Convolution mix 1 1 z result 0=16 1=1 5=1 6=512
"""


def convolve(x, weights, bias, stride=1):
    size = weights.shape[-1]
    padded = np.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
    return np.einsum("chwij,ocij->ohw", windows, weights) + bias[:, None, None]


rng = np.random.default_rng(0)
image = rng.standard_normal((16, 16, 16), np.float32)
wide, strided, mix = layers = [
    (rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5), rng.random(shape[0], np.float32))
    for shape in [(32, 16, 3, 3), (32, 32, 3, 3), (16, 32, 1, 1)]
]
y = convolve(convolve(image, *wide).clip(0), *strided, stride=2).clip(0)
expected = convolve(y.reshape(32, 4, 2, 4, 2).max((2, 4)), *mix)

assert ncnn.get_gpu_count(), "ncnn found no Vulkan device"
with ncnn.Net() as net, tempfile.TemporaryDirectory() as folder:
    net.opt.use_vulkan_compute = True
    net.set_vulkan_device(0)
    net.load_param_mem(MODEL)
    # A zero word before the weights says that they are plain floats.
    file = Path(folder, "weights.bin")
    file.write_bytes(b"".join(bytes(4) + weights.tobytes() + bias.tobytes() for weights, bias in layers))
    net.load_model(str(file))
    with net.create_extractor() as run:
        run.input("image", ncnn.Mat(image).clone())
        result = np.array(run.extract("result")[1])
# Left to the exit handlers, this would come after the validation layer's own end, and hang in it.
ncnn.destroy_gpu_instance()
assert np.abs(result - expected).max() < 0.1
print(hashlib.sha256(result.tobytes()).hexdigest())
