"""Multiply two matrices with ncnn's Vulkan back end, check the product against NumPy, and print its hash."""

import hashlib

import ncnn
import numpy as np

M, N, K = 64, 96, 128
MODEL = """7767517
3 3
Input a 0 1 a
Input b 0 1 b
Gemm product 2 1 a b d
"""

rng = np.random.default_rng(0)
a, b = rng.standard_normal((M, K), np.float32), rng.standard_normal((K, N), np.float32)
assert ncnn.get_gpu_count(), "ncnn found no Vulkan device"
with ncnn.Net() as net:
    net.opt.use_vulkan_compute = True
    net.set_vulkan_device(0)
    net.load_param_mem(MODEL)
    net.load_model(ncnn.DataReaderFromEmpty())
    with net.create_extractor() as run:
        run.input("a", ncnn.Mat(a).clone())
        run.input("b", ncnn.Mat(b).clone())
        d = np.array(run.extract("d")[1])
# Left to the exit handlers, this would come after the validation layer's own end, and hang in it.
ncnn.destroy_gpu_instance()
assert np.abs(d - a @ b).max() < 0.5
print(hashlib.sha256(d.tobytes()).hexdigest())
