"""Chained replays of real applications."""

import pytest

import tracetool
from apps import real

pytestmark = pytest.mark.apps


@pytest.mark.parametrize("all", [False, True])
def test_llama_is_identical(tmp_path, lavapipe, all):
    trace = tracetool.open_trace(real.capture_application("llama", tmp_path, all=all))
    result = tracetool.replay(trace, lavapipe, run=tracetool.RunOptions(600), chain=True)
    assert result.verdict == "identical"
    # It binds each tensor up to the end of its buffer, so independent dispatches overlap, and run together.
    assert any(each.chain.unordered_with for each in result.dispatches)
    assert not any(each.chain.notes for each in result.dispatches)
    assert any(each.chain.skipped for each in result.dispatches) != all
