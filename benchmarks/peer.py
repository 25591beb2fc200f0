"""The commands with which GFXReconstruct does the nearest thing to our job. The loader must find its layer."""

import json
import shutil
import subprocess


def is_installed():
    return all(map(shutil.which, ("gfxrecon-replay", "gfxrecon-convert")))


def capturing(application, file):
    layer = "VK_INSTANCE_LAYERS=VK_LAYER_LUNARG_gfxreconstruct"
    quiet = ["GFXRECON_CAPTURE_FILE_TIMESTAMP=false", "GFXRECON_LOG_LEVEL=error"]
    return ["env", layer, f"GFXRECON_CAPTURE_FILE={file}", *quiet, *application]


def dumping(file, folder):
    """A replay that writes out every dispatch's buffers. Finding the dispatches in the capture is not timed."""
    listing = file.with_suffix(".jsonl")
    subprocess.run(
        ["gfxrecon-convert", "--format", "jsonl", "--output", listing, file], check=True, capture_output=True
    )
    request = {"BeginCommandBuffer": [], "Dispatch": [], "QueueSubmit": []}
    begin, dispatches = None, []
    for line in map(json.loads, listing.read_text().splitlines()):
        name = line.get("function", {}).get("name")
        if name == "vkBeginCommandBuffer":
            begin, dispatches = line["index"], []
        elif name == "vkCmdDispatch":
            dispatches.append(line["index"])
        elif name == "vkQueueSubmit" and dispatches:
            for key, value in zip(request, (begin, dispatches, line["index"]), strict=True):
                request[key].append(value)
    file.with_suffix(".json").write_text(json.dumps({**request, "DumpResourcesOptions": {"DumpAllDescriptors": True}}))
    return ["gfxrecon-replay", "--dump-resources", file.with_suffix(".json"), "--dump-resources-dir", folder, file]
