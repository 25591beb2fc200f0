"""Write the Vulkan C header for the capture layer, from Khronos's registry: layer_header.py OUTPUT.h"""

import re
import sys
import tempfile
from importlib.resources import files
from pathlib import Path
from xml.etree import ElementTree

from vulkan_object.cgenerator import CGeneratorOptions, COutputGenerator
from vulkan_object.reg import Registry
from vulkan_object.vkconventions import VulkanConventions

# The layer is for 64-bit systems, where Vulkan's functions have the ordinary calling convention.
PREAMBLE = """#pragma once
#include <stddef.h>
#include <stdint.h>
#define VKAPI_ATTR
#define VKAPI_CALL
#define VKAPI_PTR
#define VK_NO_PROTOTYPES
#define VK_ENABLE_BETA_EXTENSIONS
"""


def declarations(registry_name: str) -> str:
    """All that one registry declares, but for the extensions that need a window system's headers."""
    tree = ElementTree.fromstring(files("vulkan_object").joinpath(registry_name).read_bytes())
    portable = [each for each in tree.iter("extension") if each.get("platform") in (None, "provisional")]
    with tempfile.TemporaryDirectory() as folder:
        options = CGeneratorOptions(
            conventions=VulkanConventions(),
            directory=folder,
            filename="part.h",
            apiname="vulkan",
            defaultExtensions="vulkan",
            emitExtensions=f"^({'|'.join(each.attrib['name'] for each in portable)})$",
            protectFile=False,
            protectFeature=False,
            protectProto="#ifndef",
            protectProtoStr="VK_NO_PROTOTYPES",
            apientryp="*",
        )
        registry = Registry(COutputGenerator(diagFile=None), options)
        registry.loadElementTree(ElementTree.ElementTree(tree))
        registry.apiGen()
        return re.sub(r"(?m)^\s*#include .*$", "", Path(folder, "part.h").read_text(encoding="utf-8"))


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(PREAMBLE + declarations("video.xml") + declarations("vk.xml"), encoding="utf-8")
