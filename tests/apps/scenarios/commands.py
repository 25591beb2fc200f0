"""Ways to record and submit."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from gpu import FOREVER, OPERANDS, barrier, bind, copy, ffi, pointer, product, vk

EVERY_STAGE = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT


def _recorded(gpu, job, **options):
    with gpu.recording(**options) as commands:
        job.dispatch(commands)
    return commands


def _fence(gpu):
    return vk.vkCreateFence(gpu.device, vk.VkFenceCreateInfo(), None)


def _timeline(gpu):
    kind = vk.VkSemaphoreTypeCreateInfo(semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE)
    return vk.vkCreateSemaphore(gpu.device, vk.VkSemaphoreCreateInfo(pNext=kind), None)


def _between(commands, semaphore, wait, signal):
    values = vk.VkTimelineSemaphoreSubmitInfo(pWaitSemaphoreValues=[wait], pSignalSemaphoreValues=[signal])
    waits = {"pWaitSemaphores": [semaphore], "pWaitDstStageMask": [EVERY_STAGE]}
    return vk.VkSubmitInfo(pNext=values, **waits, pCommandBuffers=[commands], pSignalSemaphores=[semaphore])


def _wait(gpu, semaphore, value):
    vk.vkWaitSemaphores(gpu.device, vk.VkSemaphoreWaitInfo(pSemaphores=[semaphore], pValues=[value]), FOREVER)


def _signal(gpu, semaphore, value):
    vk.vkSignalSemaphore(gpu.device, vk.VkSemaphoreSignalInfo(semaphore=semaphore, value=value))


def submitted_many_times(gpu):
    job = gpu.job()
    commands = _recorded(gpu, job)
    for _ in range(3):
        job.values = gpu.operands()
        for buffer, values in zip(job.buffers, job.values, strict=True):
            buffer.put(values)
        gpu.submit(commands)
        gpu.check(job.output, job.expected)


def twice_in_one_submit(gpu):
    job = gpu.job()
    commands = _recorded(gpu, job, flags=vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
    gpu.submit(commands, commands)
    gpu.log(job.expected)
    gpu.check(job.output, product(*job.values[:2], job.expected))


def recorded_again(gpu):
    pool = gpu.command_pool()
    commands = _recorded(gpu, gpu.job(), pool=pool)
    for reset in (
        lambda: None,
        lambda: vk.vkResetCommandBuffer(commands, 0),
        lambda: vk.vkResetCommandPool(gpu.device, pool, 0),
    ):
        reset()
        job = gpu.job()
        gpu.submit(_recorded(gpu, job, again=commands))
        gpu.check(job.output, job.expected)
    vk.vkFreeCommandBuffers(gpu.device, pool, 1, [commands])
    vk.vkDestroyCommandPool(gpu.device, pool, None)


def secondary_buffers(gpu):
    jobs = [gpu.job() for _ in range(5)]
    with gpu.recording(secondary=True) as first:
        jobs[1].dispatch(first)
        jobs[2].dispatch(first)
    second = _recorded(gpu, jobs[3], secondary=True)
    with gpu.running() as commands:
        jobs[0].dispatch(commands)
        vk.vkCmdExecuteCommands(commands, 2, [first, second])
        jobs[4].dispatch(commands)
    for job in jobs:
        gpu.check(job.output, job.expected)


def indirect(gpu):
    """Two of three tiles, by a count that the device writes."""
    job, counts = gpu.job(tiles=3), gpu.buffer(np.ones(8, np.uint32))
    with gpu.running() as commands:
        vk.vkCmdUpdateBuffer(commands, counts.handle, 16, 4, pointer(np.uint32([2])))
        barrier(commands)
        bind(commands, job.kernel, job.bound)
        vk.vkCmdDispatchIndirect(commands, counts.handle, 16)
    gpu.check(job.output, np.concatenate([job.expected[:2], job.values[2][2:]]))


def base_groups(gpu):
    """A shader of its own, since NVIDIA 580 ignores the base once it has cached the same shader without the flag."""
    source = OPERANDS + "void main() MULTIPLY(a, b, d, 2.0)"
    job = gpu.job(tiles=3, kernel=gpu.kernel(source, flags=vk.VK_PIPELINE_CREATE_DISPATCH_BASE_BIT))
    with gpu.running() as commands:
        bind(commands, job.kernel, job.bound)
        vk.vkCmdDispatchBase(commands, 1, 0, 0, 2, 1, 1)
    gpu.check(job.output, np.concatenate([job.values[2][:1], 2 * job.expected[1:]]))


def second_submit_call(gpu):
    """Two batches, joined by a binary semaphore, and a fence that is polled."""
    jobs, fence = [gpu.job(), gpu.job()], _fence(gpu)
    semaphore = vk.vkCreateSemaphore(gpu.device, vk.VkSemaphoreCreateInfo(), None)
    link = [vk.VkSemaphoreSubmitInfo(semaphore=semaphore, stageMask=vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)]
    first, second = ([vk.VkCommandBufferSubmitInfo(commandBuffer=_recorded(gpu, job))] for job in jobs)
    batches = [
        vk.VkSubmitInfo2(pCommandBufferInfos=first, pSignalSemaphoreInfos=link),
        vk.VkSubmitInfo2(pWaitSemaphoreInfos=link, pCommandBufferInfos=second),
    ]
    vk.vkQueueSubmit2(gpu.queue, 2, batches, fence)
    while vk.lib.vkGetFenceStatus(gpu.device, fence):
        pass
    for job in jobs:
        gpu.check(job.output, job.expected)


def timeline_signalled_after_the_submit(gpu):
    """The host writes the inputs after the submit too, and the second batch's only once the first has finished."""
    jobs, semaphore, fence = [gpu.job(), gpu.job()], _timeline(gpu), _fence(gpu)
    batches = [_between(_recorded(gpu, job), semaphore, 2 * n + 1, 2 * n + 2) for n, job in enumerate(jobs)]
    vk.vkQueueSubmit(gpu.queue, 2, batches, fence)
    for n, job in enumerate(jobs):
        assert vk.lib.vkWaitForFences(gpu.device, 1, [fence], True, 1_000_000) == vk.VK_TIMEOUT
        job.values = gpu.operands()
        for buffer, values in zip(job.buffers, job.values, strict=True):
            buffer.put(values)
        _signal(gpu, semaphore, 2 * n + 1)
        _wait(gpu, semaphore, 2 * n + 2)
        gpu.check(job.output, job.expected)
    vk.vkWaitForFences(gpu.device, 1, [fence], True, FOREVER)


def timeline_signalled_by_another_thread(gpu):
    job, semaphore = gpu.job(), _timeline(gpu)
    vk.vkQueueSubmit(gpu.queue, 1, [_between(_recorded(gpu, job), semaphore, 1, 2)], ffi.NULL)
    threading.Timer(0.05, _signal, (gpu, semaphore, 1)).start()
    vk.vkQueueWaitIdle(gpu.queue)
    gpu.check(job.output, job.expected)


def _sparse_binding(gpu, semaphore, wait, signal):
    """Returns the buffer. No structure of the call outlives it."""
    buffer, binding = gpu.sparse_buffer(1024)
    values = vk.VkTimelineSemaphoreSubmitInfo(pWaitSemaphoreValues=[wait], pSignalSemaphoreValues=[signal])
    links = {"pWaitSemaphores": [semaphore], "pSignalSemaphores": [semaphore]}
    vk.vkQueueBindSparse(gpu.queue, 1, [vk.VkBindSparseInfo(pNext=values, pBufferBinds=[binding], **links)], ffi.NULL)
    binding.pBinds[0].memory = binding.buffer = ffi.NULL
    return buffer


def _check_usable(gpu, buffer):
    values = np.arange(buffer.size // 4, dtype=np.uint32)
    result = gpu.buffer(buffer.size)
    with gpu.running() as commands:
        vk.vkCmdUpdateBuffer(commands, buffer.handle, 0, buffer.size, pointer(values))
        barrier(commands)
        copy(commands, buffer, result)
    np.testing.assert_array_equal(result.get(values), values)


def sparse_binding_behind_a_submit_that_waits(gpu):
    job, semaphore = gpu.job(), _timeline(gpu)
    vk.vkQueueSubmit(gpu.queue, 1, [_between(_recorded(gpu, job), semaphore, 1, 2)], ffi.NULL)
    buffer = _sparse_binding(gpu, semaphore, 2, 3)
    _signal(gpu, semaphore, 1)
    _wait(gpu, semaphore, 3)
    gpu.check(job.output, job.expected)
    _check_usable(gpu, buffer)


def submit_behind_a_sparse_binding_that_waits(gpu):
    job, semaphore = gpu.job(), _timeline(gpu)
    buffer = _sparse_binding(gpu, semaphore, 1, 2)
    vk.vkQueueSubmit(gpu.queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[_recorded(gpu, job)])], ffi.NULL)
    _signal(gpu, semaphore, 1)
    _wait(gpu, semaphore, 2)
    vk.vkQueueWaitIdle(gpu.queue)
    gpu.check(job.output, job.expected)
    _check_usable(gpu, buffer)


def several_queues(gpu):
    """The later dispatch is submitted first, if the device has two queues. Lavapipe has one."""
    job, semaphore = gpu.job(), _timeline(gpu)
    submits = [(gpu.queues[-n], _between(_recorded(gpu, job), semaphore, n, n + 1)) for n in (0, 1)]
    for queue, batch in submits[:: -1 if len(gpu.queues) > 1 else 1]:
        vk.vkQueueSubmit(queue, 1, [batch], ffi.NULL)
        time.sleep(0.01)
    vk.vkDeviceWaitIdle(gpu.device)
    gpu.log(job.expected)
    gpu.check(job.output, product(*job.values[:2], job.expected))


def several_threads(gpu):
    queue_lock = threading.Lock()

    def work(job):
        job.kernel = gpu.kernel()
        commands, fence = _recorded(gpu, job, pool=gpu.command_pool()), _fence(gpu)
        with queue_lock:
            vk.vkQueueSubmit(gpu.queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], fence)
            gpu.log(job.expected)
        vk.vkWaitForFences(gpu.device, 1, [fence], True, FOREVER)
        np.testing.assert_array_equal(job.output.get(job.expected), job.expected)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, [gpu.job() for _ in range(8)]))


def several_devices_and_instances(gpu):
    for instance in (gpu.instance, None):
        other = gpu.another(instance=instance)
        other.run(other.job())
        time.sleep(0.1)  # Devices are recorded independently, and this lets the order in the trace be that of the log.
    gpu.run(gpu.job())


def child_processes(gpu):
    """One child has a device of its own. Another is a bare fork, which must not hold up the end of the capture."""
    options = [word for pair in pairwise(sys.argv) if pair[0].startswith("--") for word in pair]
    subprocess.run([sys.executable, os.path.dirname(__file__), *options, "commands._child"], check=True)
    if hasattr(os, "fork"):
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
    gpu.run(gpu.job())


def _child(gpu):
    gpu.run(gpu.job())
