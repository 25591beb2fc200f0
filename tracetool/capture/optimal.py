"""Converts a dispatch's matrices from optimal layouts to the plain form that any device can replay."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tracetool.capture import protocol
from tracetool.capture.conversions import Conversions, Found
from tracetool.capture.layout import LiveRegion
from tracetool.capture.regions import Region
from tracetool.capture.rounds import Rounds
from tracetool.errors import UnsupportedError
from tracetool.reference import MatrixFinder, Settings, evaluate
from tracetool.spirv.reflection_model import OptimalShape
from tracetool.trace.data import Bytes, InMemory, same_bytes
from tracetool.trace.model import Dispatch, OptimalMatrix
from tracetool.trace.optimal import Converter, Form, optimal_shapes

PROBE_SECONDS = 5.0
_HEADER = 64
"""Before the data of a conversion, for the resulting size. The data is aligned to as much."""


class PlainMatrices(Converter):
    """The matrices of one dispatch. Create it while the batch is stopped just before that dispatch."""

    def __init__(self, dispatch: Dispatch, regions: Mapping[int, Region], known: Conversions, rounds: Rounds) -> None:
        assert dispatch.kernel
        self._rounds, self._regions = rounds, regions
        shapes = optimal_shapes(dispatch.kernel)
        # The shader reads every matrix, even one that it adds to.
        read = {buffer.memory for buffer in dispatch.buffers if (each := dispatch.resource_of(buffer)) and each.reads}
        memories = list(dispatch.memories)
        contents = {n: memories[n].before.read() for n in regions if n in read or memories[n].address is not None}
        for index, content in contents.items():
            memories[index] = replace(memories[index], before=InMemory(content))
        used = _used_matrices(replace(dispatch, memories=tuple(memories)))

        self.before: dict[int, Bytes] = {}
        """The memories that have such matrices, in the trace's form."""
        memories = list(dispatch.memories)
        for index, content in contents.items():
            candidates = [(offset, shape) for (memory, offset), shape in used.items() if memory == index]
            matrices = self._choose(content, [*candidates, *known.find(regions[index], content, shapes)])
            if matrices:
                memories[index] = replace(memories[index], optimal=matrices)
                self.before[index] = self._plain(content, matrices)
            for matrix in matrices:
                known.note_place(regions[index], matrix.offset, matrix.shape)
        self.dispatch = replace(dispatch, memories=tuple(memories))
        described = {(n, each.offset): each.shape for n, memory in enumerate(memories) for each in memory.optimal}
        self.is_complete = used.items() <= described.items() and shapes <= {*described.values()}

    def after(self, index: int) -> Bytes:
        """A memory's output in plain form. Call it while the batch is stopped just after the dispatch."""
        content = LiveRegion(self._regions[index], self._rounds).read()
        return self._plain(content, self.dispatch.memories[index].optimal)

    def convert(self, shape: OptimalShape, forms: tuple[Form, Form], source: Bytes | None, target: Bytes | None) -> int:
        sizes = [0 if each is None else each.size for each in (source, target)]
        start, room = self._rounds.lend(_HEADER + sum(size + -size % _HEADER for size in sizes))
        places = _HEADER, room.size - sizes[1] - -sizes[1] % _HEADER
        order = [protocol.CONVERT, start, shape.rows, shape.columns]
        for place, content, form in zip(places, (source, target), forms, strict=True):
            order += (start + place, 0 if content is None else content.size, *form)
            if content is not None:
                room[place : place + content.size] = content
        if result := self._rounds.ask(order):
            raise UnsupportedError(f"the driver did not convert a {shape}: {protocol.error_name(result)}")
        if target is not None:
            target[:] = room[places[1] : places[1] + target.size]
        return int(room[:8].view(np.uint64)[0])

    def _choose(self, content: Bytes, candidates: Iterable[Found]) -> tuple[OptimalMatrix, ...]:
        """The candidates that fit and convert without loss. Of overlapping ones, the first is kept."""
        chosen: list[OptimalMatrix] = []
        for offset, shape in dict.fromkeys(candidates):
            with suppress(UnsupportedError):
                matrix = OptimalMatrix(offset, self.size_of(shape), shape)
                end = matrix.range.stop
                is_free = all(end <= each.offset or each.range.stop <= offset for each in chosen)
                if is_free and offset + shape.plain_size <= end <= content.size and self._survives(content, matrix):
                    chosen.append(matrix)
        return tuple(sorted(chosen, key=lambda each: each.offset))

    def _survives(self, content: Bytes, matrix: OptimalMatrix) -> bool:
        """Whether a replay on this driver will be given the same matrix. If not, the bytes are better kept."""
        shape, given = matrix.shape, content[matrix.range]
        again = given.copy()
        self.to_optimal(shape, self.to_plain(shape, given), again)
        if shape.layout != "training" or shape.type.name not in ("f16", "f32"):
            return same_bytes(again, given)
        # Shaders may treat this layout as an array, and what they leave in its padding counts only if it is not finite.
        numbers = given.view(shape.type.dtype)
        return same_bytes(again, given) or bool(np.isfinite(numbers[numbers != again.view(shape.type.dtype)]).all())

    def _plain(self, content: Bytes, matrices: Iterable[OptimalMatrix]) -> Bytes:
        plain = content.copy()
        for matrix in matrices:
            plain[matrix.range] = 0
            plain[matrix.range][: matrix.shape.plain_size] = self.to_plain(matrix.shape, content[matrix.range])
        return plain


def _used_matrices(dispatch: Dispatch) -> dict[tuple[int, int], OptimalShape]:
    """Where the first workgroup looks for matrices. That finds those that no conversion made, such as zeros."""
    finder = MatrixFinder()
    evaluate(dispatch, Settings(groups=[dispatch.base_group], timeout=PROBE_SECONDS, bounds=False, observers=[finder]))
    return finder.found
