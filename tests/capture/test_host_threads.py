"""A host thread may write mapped memory inside an output range. That must not be held against the driver."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import tracetool
from apps import own
from tracetool.trace.data import InMemory


@pytest.fixture(scope="module", params=["careful", "batched", pytest.param("gpu", marks=pytest.mark.gpu)])
def captured(request, tmp_path_factory):
    """Gives a scenario's dispatches, and has the device that replays them."""
    on_gpu = request.param == "gpu"
    device = request.getfixturevalue("gpu" if on_gpu else "lavapipe")
    options = {"lanes": device.info.subgroup_size, "device": None} if on_gpu else {}
    run = own.run(tmp_path_factory.mktemp("t"), "host_threads", all=True, careful=request.param == "careful", **options)
    assert run.result.exit_code == 0
    return cache(run.dispatches), device


def with_output_word(dispatch, index, value):
    output = dispatch.array(2).copy()
    output[index] = value
    memories = list(dispatch.memories)
    place = dispatch.buffer(2).memory
    memories[place] = replace(memories[place], after=InMemory(output.view(np.uint8)))
    return replace(dispatch, memories=tuple(memories))


def verdict(dispatch, device):
    return tracetool.replay(tracetool.Trace((dispatch,)), device).verdict


@pytest.mark.parametrize("scenario", ["spinning_counter", "slow_counter"])
def test_a_counter_is_no_mismatch_but_a_missing_store_is(captured, scenario):
    dispatches, device = captured
    for dispatch in dispatches(scenario):
        has_counted = dispatch.array(2)[-1] != dispatch.array(2, before=True)[-1]
        assert dispatch.memories[dispatch.buffer(2).memory].host_active or not has_counted
        assert verdict(dispatch, device) in ("identical", "match")
    first = dispatches(scenario)[0]
    assert verdict(with_output_word(first, 5, first.array(2, before=True)[5]), device) == "mismatch"


@pytest.mark.parametrize("scenario", ["sleeping_thread", "busy_thread_and_unmapped_memory"])
def test_a_stray_write_fails_if_the_host_cannot_have_made_it(captured, scenario):
    dispatches, device = captured
    assert not any(memory.host_active for each in dispatches(scenario) for memory in each.memories)
    assert verdict(with_output_word(dispatches(scenario)[0], -1, 777), device) == "mismatch"
