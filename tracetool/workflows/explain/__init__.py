"""Explains a value: where it came from, and where a device first departs from the reference."""

from tracetool.workflows.explain.explanation import explain

__all__ = ["explain"]
