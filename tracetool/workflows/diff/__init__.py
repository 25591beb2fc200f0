"""Aligns two recorded runs, compares them, and finds where and why they part."""

from tracetool.workflows.diff.results import DiffResult
from tracetool.workflows.diff.runs import diff

__all__ = ["DiffResult", "diff"]
