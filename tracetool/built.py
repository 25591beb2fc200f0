"""The files that the build generates: tables from Khronos's registries, and the capture layer."""

import json
from pathlib import Path
from typing import Any

BUILT = Path(__file__).parent / "_built"


def load_table(name: str) -> Any:
    """What codegen/NAME_table.py wrote."""
    return json.loads((BUILT / f"{name}_table.json").read_bytes())
