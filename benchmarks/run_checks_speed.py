"""CPU time of the checks of a whole run, which come on top of checking each dispatch.

The run is shaped like a WebGPU application's: one allocation, and for each dispatch a uniform buffer that is created,
filled from a staging buffer and destroyed, with a barrier for each buffer. Each dispatch writes 64 separate runs.
"""

import time

import numpy as np

from tracetool.checks.facts import Facts
from tracetool.checks.whole_run import check_run
from tracetool.trace import events
from tracetool.trace.byte_sets import ByteSet
from tracetool.trace.data import Zeros
from tracetool.trace.model import Buffer, Dispatch, Memory, Timeline, Trace
from tracetool.trace.scopes import Access, Stage

SIZE, TENSORS, PER_WAIT = 4096, 64, 300
EVERYTHING = (Stage.ALL, Access.MEMORY_WRITE, Stage.ALL, Access.MEMORY_READ)


def run_of(count: int) -> Trace:
    def whole(resource: int) -> events.Range:
        return events.Range(resource, 0, SIZE)

    def bound(resource: int) -> list[events.Event]:
        return [events.BindResource(resource, 1, resource * SIZE, SIZE), events.HostWrite(1, resource * SIZE, SIZE)]

    def barrier(resource: int) -> events.Barrier:
        return events.Barrier((events.Dependency(*EVERYTHING, whole(resource)),))

    listed: list[events.Event] = [events.Allocate(1, 1 << 40, True, True)]
    listed += [event for resource in range(1, TENSORS + 1) for event in bound(resource)]
    dispatches, temporary = [], []
    for index in range(count):
        staging, uniform = TENSORS + 2 * index + 1, TENSORS + 2 * index + 2
        used = (uniform, 1 + index % TENSORS, 1 + (index + 1) % TENSORS)
        listed += [*bound(staging), *bound(uniform), *(events.HostWrite(1, each * SIZE, SIZE) for each in used)]
        listed += [events.Submit(1), barrier(staging), barrier(uniform), events.Copy(whole(staging), whole(uniform))]
        listed += [*map(barrier, used), events.Dispatched(index), *map(barrier, used[1:]), events.Submit(1)]
        memories = tuple(Memory(Zeros(SIZE), Zeros(SIZE), allocation=1, allocation_offset=n * SIZE) for n in used)
        buffers = tuple(Buffer(0, n, n, 0, SIZE, resource=each) for n, each in enumerate(used))
        dispatches.append(Dispatch(None, (1, 1, 1), memories, buffers))
        temporary += [staging, uniform]
        if index % PER_WAIT == PER_WAIT - 1:
            listed += [events.HostWait(queues=(1,)), *map(events.ReleaseResource, temporary)]
            temporary = []
    return Trace(tuple(dispatches), timeline=Timeline(tuple(listed), count))


def main() -> None:
    strided, dense = ByteSet.of_starts(np.arange(0, SIZE, 64), 32), ByteSet.span(0, SIZE)
    facts = Facts(touches={(0, "uniform"): dense, (1, "read"): dense, (2, "write"): strided}, is_exact=True)
    for count in (500, 5_000):
        trace, start = run_of(count), time.process_time()
        run = check_run(trace, dict.fromkeys(range(count), facts), 60)
        assert trace.timeline and not run.charges
        print(f"{count:,} dispatches, {len(trace.timeline.events):,} events: {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    main()
