"""Applies the filters of a capture to its candidate dispatches."""

from collections import Counter
from fnmatch import fnmatchcase

from tracetool.capture.settings import CaptureOptions
from tracetool.trace.model import Dispatch, Kernel


class Selection:
    def __init__(self, options: CaptureOptions) -> None:
        self._options = options
        self._kept: Counter[Kernel | None] = Counter()
        self.candidates = 0

    @property
    def is_exhausted(self) -> bool:
        """Whether no later candidate can be chosen."""
        numbers = self._options.numbers
        return numbers is not None and all(part.stop is not None and part.stop <= self.candidates for part in numbers)

    def chooses(self, dispatch: Dispatch) -> bool:
        """Whether the dispatch is recorded. Ask once about each candidate, in the order in which they run."""
        options, number = self._options, self.candidates
        self.candidates += 1
        key = dispatch.kernel.shader.key if dispatch.kernel else ""
        if options.numbers is not None and not any(number in range(number + 1)[part] for part in options.numbers):
            return False
        if options.names and not any(fnmatchcase(dispatch.name, f"*{part}*") for part in options.names):
            return False
        if options.shaders and not key.startswith(tuple(options.shaders)):
            return False
        self._kept[dispatch.kernel] += 1
        return options.first is None or self._kept[dispatch.kernel] <= options.first
