"""Writes reproducers that need no tracetool: a C program, or Amber scripts."""

from tracetool.workflows.export.writer import export

__all__ = ["export"]
