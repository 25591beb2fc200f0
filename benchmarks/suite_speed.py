"""Times `tracetool suite` with no compiled shader in any cache, and again: `suite_speed.py [DEVICE...]`.

The target is a minute for the first run, on two cores.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from timing import TRACETOOL, timed

from tracetool import toolchain

TARGET_SECONDS = 60


def main() -> int:
    slowest = 0.0
    toolchain.program("glslang")
    for device in sys.argv[1:] or ["lavapipe", "reference"]:
        timed([*TRACETOOL, "suite", "--device", device, "--list"])  # Fetches what is missing.
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "packages").symlink_to(toolchain.cache_folder() / "packages")
            caches = dict.fromkeys(("TRACETOOL_CACHE", "MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH"), folder)
            command = [*TRACETOOL, "suite", "--device", device, "--json", "--force", "-o", Path(folder, "failures")]
            first, second = (timed(command, os.environ | caches, statuses=(0, 1)) for _ in range(2))
        result = json.loads(first.printed)
        ran = sum(not case["lacking"] for case in result["dispatches"])
        print(f"{first.seconds:5.1f} s, then {second.seconds:5.1f} s  {device}: {ran} cases, {result['verdict']}")
        slowest = max(slowest, first.seconds)
    return int(slowest > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
