"""Capture, replay and diff Vulkan cooperative-matrix dispatches. docs/api.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracetool.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The API loads on first use, so that the command line starts without NumPy."""
    if name[0] != "_" or name == "__all__":
        from importlib.util import find_spec

        if not find_spec(f"{__name__}.{name}"):
            return getattr(import_module("tracetool.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
