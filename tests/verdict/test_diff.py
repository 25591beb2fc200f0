from dataclasses import replace

import numpy as np

from support import gemm
from tracetool import Trace, diff
from tracetool.trace.data import InMemory


def verdict(first, second):
    [result] = diff(Trace((first,)), Trace((second,))).dispatches
    return result.verdict, result.reason


def with_memory(dispatch, index, **arrays):
    memories = list(dispatch.memories)
    memories[index] = replace(memories[index], **{key: InMemory(array) for key, array in arrays.items()})
    return replace(dispatch, memories=tuple(memories))


def test_the_order_of_the_buffers_does_not_matter():
    first = gemm()
    buffers = tuple(replace(buffer, memory=2 - buffer.memory) for buffer in first.buffers[::-1])
    assert verdict(first, replace(first, memories=first.memories[::-1], buffers=buffers))[0] == "identical"


def test_other_outputs_from_the_same_inputs_are_a_mismatch():
    assert verdict(gemm(), with_memory(gemm(), 2, after=gemm().array(2) + 1))[0] == "mismatch"


def test_other_inputs_or_other_work_prove_nothing():
    outcome, reason = verdict(gemm(), gemm(seed=1))
    assert outcome == "inconclusive" and "the input in binding 0" in reason
    assert verdict(gemm(), gemm(m=8)) == ("inconclusive", "this is not the same work: the groups differ")
    assert diff(Trace((gemm(), gemm())), Trace((gemm(),))).verdict == "inconclusive"


def test_a_missing_recording_is_no_pass():
    assert verdict(gemm(), gemm().with_recording({}, None))[0] == "inconclusive"
    assert verdict(gemm(), replace(gemm().with_recording({}, None), failure="lost"))[0] == "crash"


def test_leftovers_that_neither_run_wrote_are_not_differences():
    half = replace(gemm(), groups=(3, 1, 1))

    def recording(leftover):
        before = np.full((16, 24), leftover, "f4")
        return with_memory(half, 2, before=before, after=np.vstack([gemm().array(2)[:8], before[8:]]))

    assert verdict(recording(1), recording(2))[0] == "identical"
