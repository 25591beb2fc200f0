"""A second thread of the application, beside dispatches whose output range has a word that no shader touches."""

import threading
import time

import numpy as np
from gpu import dispatch, vk

# Each lane counts to `turns`, so that the dispatch lasts for some milliseconds.
COUNTING = """
layout(binding = 0) readonly buffer In { uint turns; };
layout(binding = 2) buffer Out { uint sums[]; };
void main() {
    uint sum = 0;
    for (uint turn = 0; turn < turns; turn++) sum += turn ^ gl_GlobalInvocationID.x;
    sums[gl_GlobalInvocationID.x] = sum;
}
"""


def _run(gpu, work, *, unmap=False):
    """`work` runs in the second thread, with the spare word and an event that ends it."""
    groups, turns = 2048, 60
    count = groups * gpu.lanes
    kernel, given, out = gpu.plain_kernel(COUNTING), gpu.buffer(np.uint32([turns])), gpu.buffer(4 * count + 4)
    bound = gpu.descriptor_set(kernel.set_layouts[0], given.info(), given.info(), out.info())
    with gpu.recording() as commands:
        for _ in range(3):
            dispatch(commands, kernel, bound, groups=(groups, 1))
    done = threading.Event()
    thread = threading.Thread(target=work, args=(out.mapped[-4:].view(np.uint32), done))
    thread.start()
    if unmap:
        vk.vkUnmapMemory(gpu.device, out.memory)
    if work is _sleep:
        _wait_until_others_sleep()
    gpu.submit(commands)
    done.set()
    thread.join()


def _wait_until_others_sleep():
    """NumPy's BLAS threads spin for a while after they start."""
    others = None
    while others is None or time.process_time() - time.thread_time() - others > 1e-4:
        others = time.process_time() - time.thread_time()
        time.sleep(0.05)


def _sleep(word, done):
    done.wait()


def spinning_counter(gpu):
    def count(word, done):
        while not done.is_set():
            word += 1

    _run(gpu, count)


def slow_counter(gpu):
    def count(word, done):
        while not done.wait(0.001):
            word += 1

    _run(gpu, count)


def sleeping_thread(gpu):
    _run(gpu, _sleep)


def busy_thread_and_unmapped_memory(gpu):
    def spin(word, done):
        while not done.is_set():
            pass

    _run(gpu, spin, unmap=True)
