"""Chooses the dispatches that a trace keeps when not all fit its size limit. They are numbered as if all did."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, groupby

from tracetool.trace.data import DIGEST_SIZE, Chunked
from tracetool.trace.model import Dispatch, Trace
from tracetool.trace.records import dispatch_record

BEFORE_A_CRASH = 4
# A chunk's digest in a listing, and its slot in an index that has just doubled.
_PER_CHUNK = DIGEST_SIZE + 96
_LISTED_RUNS = 8
_LEFT_OUT = "The size limit of"


class Budget:
    """Counts no fewer bytes than a trace takes for the dispatches that it admits. What they share counts once."""

    def __init__(self, size: int, frame_size: Callable[[bytes], int]) -> None:
        self._left, self._frame_size = size, frame_size
        self._paid: set[bytes | str] = set()

    def admits(self, dispatch: Dispatch, *, at_any_cost: bool = False) -> bool:
        costs: dict[bytes | str, int] = {}
        cost = len(dispatch_record(dispatch, 0))
        for data in chain.from_iterable((memory.before, memory.after) for memory in dispatch.memories):
            if isinstance(data, Chunked):
                costs[data.key] = DIGEST_SIZE * len(data.digests) + _PER_CHUNK
                costs |= {name: self._frame_size(name) + _PER_CHUNK for name in data.digests if name not in self._paid}
        if dispatch.kernel:
            costs[dispatch.kernel.shader.key] = len(dispatch.kernel.shader.code)
        cost += sum(size for part, size in costs.items() if part not in self._paid)
        if cost > self._left and not at_any_cost:
            return False
        self._left -= cost
        self._paid.update(costs)
        return True


class Priorities:
    def __init__(self) -> None:
        self.count = 0
        self.failures: list[int] = []
        self.first_of_pipelines: list[int] = []
        self.first_of_sizes: list[int] = []
        """Of the further sets of sizes that a pipeline has."""
        self._seen: set[int] = set()

    def add(self, dispatch: Dispatch) -> None:
        pipeline = hash((dispatch.kernel, dispatch.unsupported))
        sizes = hash((pipeline, dispatch.groups, *[buffer.size for buffer in dispatch.buffers]))
        if dispatch.failure:
            self.failures.append(self.count)
        elif sizes not in self._seen:
            (self.first_of_sizes if pipeline in self._seen else self.first_of_pipelines).append(self.count)
            self._seen.update((pipeline, sizes))
        self.count += 1

    def ranked(self, nans: Sequence[int], ended_badly: bool) -> dict[str, list[int]]:
        """What matters, the most first, under the words that say so."""
        crashes = self.failures or ([self.count - 1] if ended_badly else [])
        before = [number - step for step in range(1, BEFORE_A_CRASH + 1) for number in crashes if number >= step]
        return {
            "at a crash or just before it": crashes + before,
            "with a first NaN": list(nans),
            "with a pipeline or sizes of their own": self.first_of_pipelines + self.first_of_sizes,
        }


def what_was_left_out(limit: int, count: int, kept: set[int], ranked: dict[str, list[int]]) -> str:
    runs = _runs(number for number in range(count) if number not in kept)
    listed = ", ".join(runs[:_LISTED_RUNS]) + (", …" if len(runs) > _LISTED_RUNS else "")
    parts = [
        f"{len(set(numbers) & kept):,} of {len(set(numbers)):,} {why}" for why, numbers in ranked.items() if numbers
    ]
    return (
        f"{_LEFT_OUT} {limit:,} bytes, which --max-size sets, left out {count - len(kept):,} of {count:,} "
        f"dispatches: {listed}, as numbered without the limit. Kept: {'; '.join(parts)}."
    )


def is_thinned(trace: Trace) -> bool:
    """Whether its size limit has left out dispatches between those that it has."""
    return any(note.startswith(_LEFT_OUT) for note in trace.notes)


def _runs(numbers: Iterable[int]) -> list[str]:
    groups = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in groups]
