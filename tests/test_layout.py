"""The rules of docs/architecture.md."""

import ast
import re

from support import ROOT

LAYERS = ["cli", "workflows", "capture", "checks", "verdict", "devices", "reference", "trace", "spirv"]
# The package's own modules are below all of these, but for those that present the whole.
ON_TOP = {"__init__", "__main__", "api", "pytest_plugin", "pytest_traces"}
CONFINED = {"click": "cli", "rich": "cli", "cffi": "devices/vulkan", "vulkan": "devices/vulkan"}


def imports():
    for file in sorted((ROOT / "tracetool").rglob("*.py")):
        name = file.relative_to(ROOT / "tracetool").with_suffix("").as_posix()
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                yield from ((name, f"{node.module}.{alias.name}".split(".")) for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((name, alias.name.split(".")) for alias in node.names)


def depth(name):
    return -1 if name in ON_TOP else LAYERS.index(name) if name in LAYERS else len(LAYERS)


def test_imports_point_down():
    ours = [(name, parts[1]) for name, parts in imports() if parts[0] == "tracetool" and parts[1:]]
    assert [(name, other) for name, other in ours if depth(other) < depth(name.partition("/")[0])] == []


def test_libraries_stay_in_their_part():
    assert [(name, parts[0]) for name, parts in imports() if not name.startswith(CONFINED.get(parts[0], ""))] == []


def test_only_the_boundaries_know_the_operating_system():
    asks = re.compile(r"sys\.platform|os\.name\b|_WIN32|__linux__|#include <(sys/|unistd|pthread|windows)")
    files = [*(ROOT / "tracetool").rglob("*.py"), *(ROOT / "tracetool/capture/layer").glob("*.[ch]*")]
    others = [file for file in files if "system" not in (file.stem, *file.relative_to(ROOT).parts)]
    assert [file for file in others if asks.search(file.read_text("utf-8"))] == []
