"""Makes a failing trace into a bug report: report.md, report.html and trace.zip."""

from tracetool.workflows.report.writer import report

__all__ = ["report"]
