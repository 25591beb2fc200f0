"""Our own Vulkan application: python tests/apps/scenarios [--tile 16 --lanes 32] [--log FILE] GROUP[.SCENARIO]...

A scenario is a function of one of the modules here. It checks what it reads back against NumPy, and logs the output of
each of its dispatches in order. Its dispatches have its name as their outermost label.
"""

import argparse
import importlib
import json
import os
import sys

from gpu import Gpu, vk

parser = argparse.ArgumentParser()
parser.add_argument("--tile", type=int, default=8)
parser.add_argument("--lanes", type=int, default=8)
parser.add_argument("--log", default=os.devnull)
parser.add_argument("names", nargs="+")
options = parser.parse_args()


def log(values):
    with open(options.log, "a") as file:
        print(json.dumps({"scenario": scenario, "output": values.tobytes().hex()}), file=file)


gpu = Gpu(options.tile, options.lanes, log)
for name in options.names:
    group, _, one = name.partition(".")
    module = importlib.import_module(group)
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == group]
    for scenario in [one] if one else [key for key in own if not key.startswith("_")]:
        gpu.label = vk.VkDebugUtilsLabelEXT(pLabelName=scenario)
        for queue in gpu.queues:
            gpu.call("vkQueueBeginDebugUtilsLabelEXT", queue, gpu.label)
        getattr(module, scenario)(gpu)
        for queue in gpu.queues:
            gpu.call("vkQueueEndDebugUtilsLabelEXT", queue)
        print(f"{scenario} passed", file=sys.stderr)
