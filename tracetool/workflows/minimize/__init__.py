"""Finds a trace's failure, and cuts it down to the smallest trace that still fails in the same way."""

from tracetool.workflows.minimize.stages import MinimizeOptions, minimize

__all__ = ["MinimizeOptions", "minimize"]
