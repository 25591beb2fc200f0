"""Makes the Vulkan loader find a layer."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tracetool import system
from tracetool.errors import TracetoolError


@contextmanager
def visible_layer(manifest: Path, base: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Gives the variables to add to `base`, an application's, for as long as it may create instances."""
    # The loader ignores the added path when the other is set. On Windows it lists only folders with ASCII names.
    name = "VK_LAYER_PATH" if base.get("VK_LAYER_PATH") else "VK_ADD_LAYER_PATH"
    place = manifest if sys.platform == "win32" else manifest.parent
    variables = {name: os.pathsep.join(filter(None, [str(place), base.get(name)]))}
    if not system.is_elevated():
        yield variables
        return
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("layer_registration.py")), str(manifest)]
    own_console, pipe = 0x08000000, subprocess.PIPE  # CREATE_NO_WINDOW, so that it outlives the closing of ours
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, creationflags=own_console) as keeper:
        assert keeper.stdout
        if not keeper.stdout.readline():
            cause = keeper.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
            raise TracetoolError(
                "in an elevated process the Vulkan loader finds layers only in the machine's registry, and the layer "
                f"cannot be put there ({cause}); capture from a terminal that does not run as administrator"
            )
        yield variables
