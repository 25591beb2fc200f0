import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracetool.capture.protocol import Descriptor, LiveBuffer
from tracetool.capture.regions import bound_spans, buffers_in, merge

SIZE = 2048
# Two buffers that share part of one allocation, and one in another.
BUFFERS = {
    id: LiveBuffer(id, allocation, offset, SIZE, 0, 0, b"", False, False)
    for id, allocation, offset in [(1, 7, 0), (2, 7, 1024), (3, 8, 0)]
}
RANGES = st.lists(
    st.tuples(st.sampled_from([1, 2, 3]), st.integers(0, 63), st.integers(1, 1024)), min_size=1, max_size=6
)


@given(RANGES)
def test_each_binding_keeps_its_bytes_its_aliases_and_its_alignment(ranges):
    # Each byte of each allocation has a number of its own.
    content = {id: np.arange(SIZE) + buffer.offset + 10_000 * buffer.allocation for id, buffer in BUFFERS.items()}
    descriptors = [Descriptor(0, n, 0, id, 16 * start, size, b"") for n, (id, start, size) in enumerate(ranges)]
    regions = merge(bound_spans(descriptors, BUFFERS))
    memories = [np.zeros(region.size, int) for region in regions]
    for region, memory in zip(regions, memories, strict=True):
        for start, end in ((0, region.size // 2), (region.size // 2, region.size)):
            for id, source, target, size, _ in region.sources(start, end):
                memory[start + target : start + target + size] = content[id][source : source + size]

    recorded = np.concatenate(memories)
    assert len(set(recorded[recorded > 0])) == np.count_nonzero(recorded)
    for buffer in buffers_in(regions, int):
        given = descriptors[buffer.binding]
        np.testing.assert_array_equal(
            memories[buffer.memory][buffer.range], content[given.buffer][given.offset :][: given.size]
        )
        assert all(buffer.offset % alignment == 0 for alignment in (16, 64, 256) if given.offset % alignment == 0)
