"""Errors in trace.yaml with their place, which the reader turns into a file name and a line."""

from collections.abc import Sequence

from tracetool.errors import TraceError

Place = Sequence[str | int]
"""The keys and indices that lead to a value."""


class DocumentError(TraceError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class SchemaError(TraceError):
    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message)
        self.place = place
