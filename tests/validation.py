"""Running under Khronos's validation layer, with synchronization validation."""

import json
import re
import sys

from tracetool import toolchain

LAYER = "VK_LAYER_KHRONOS_validation"
# With some loaders a bare vkCreateDevice, with no code of ours, asks the device for this and draws a warning.
_LOADERS_QUERY = "trying to grab vkGetPhysicalDeviceVideoEncodeQualityLevelPropertiesKHR"


def validation_environment(folder, *, shader_accesses=False):
    """The variables that switch the layer on. It prints to the stdout of the process that uses Vulkan.

    `folder` gets a manifest with the library's full path, which keeps conda's libraries off the library path.
    `shader_accesses` has it check the barriers around dispatches too. That is for shaders without cooperative matrices:
    with them, it reports hazards for writes to read-only bindings, whatever the barriers.
    """
    prefix = toolchain.install(toolchain.VALIDATION_LAYERS)
    return {
        **_finding(prefix, folder),
        "VK_INSTANCE_LAYERS": LAYER,
        "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
        "VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC": str(shader_accesses).lower(),
        "VK_KHRONOS_VALIDATION_CHECK_SHADERS_CACHING": "false",
        "VK_KHRONOS_VALIDATION_DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG",
        "VK_KHRONOS_VALIDATION_REPORT_FLAGS": "error,warn,info",
    }


def _finding(prefix, folder):
    if sys.platform == "win32":
        return {"VK_ADD_LAYER_PATH": str(prefix / "Library/bin/VkLayer_khronos_validation.json")}
    manifest = json.loads((prefix / "share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json").read_text())
    manifest["layer"]["library_path"] = str(prefix / "lib" / manifest["layer"]["library_path"])
    layers = folder / "validation-layer"
    layers.mkdir(parents=True, exist_ok=True)
    (layers / "validation.json").write_text(json.dumps(manifest))
    # NumPy would load the machine's C++ runtime first, which may be too old for the layer.
    return {"VK_ADD_LAYER_PATH": str(layers), "LD_PRELOAD": str(prefix / "lib/libstdc++.so.6")}


def validation_messages(output):
    """The identifiers of the errors and warnings in what a process printed. Fails unless the layer was at work."""
    assert re.search(r"Current Enables:.*SYNCHRONIZATION_VALIDATION", output), output
    found = re.findall(r"Validation (?:Error|Warning): \[ (\S+) \](?=(.*\n?.*))", output)
    return [identifier for identifier, text in found if _LOADERS_QUERY not in text]
