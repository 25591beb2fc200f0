"""Each newer extension gives NumPy's result on the reference, as a device runs it, and lowered."""

from functools import cache

import pytest

import extension_cases
import pointer_cases
from spirv_tools import run_tool
from tracetool import RunOptions, Trace, check, open_device, replay

CASES = {name: cache(make) for name, make in (extension_cases.CASES | pointer_cases.CASES).items()}
CASES["long dot products"] = cache(pointer_cases.long_dot_products)
INEXACT = {"vector functions"}


def assert_right(name, device, **options):
    [result] = replay(Trace((CASES[name](),)), device, **options).dispatches
    assert result.verdict == ("match" if name in INEXACT else "identical"), result.reason
    return result


@pytest.mark.parametrize("name", CASES)
def test_on_the_reference(name):
    with open_device("reference") as reference:
        assert_right(name, reference)
    [result] = check(Trace((CASES[name](),))).dispatches
    assert (result.findings, result.blame) == ((), "none"), result.reason


@pytest.mark.parametrize("name", CASES)
def test_lowered(lavapipe, name):
    options = RunOptions(lower=True)
    route = lavapipe.route(CASES[name](), options)
    assert not isinstance(route.plan, str), route.plan
    run_tool("spirv-val", route.dispatch.kernel.shader.code, "--target-env", "vulkan1.3", "--scalar-block-layout")
    assert assert_right(name, lavapipe, run=options).executed == route.executed
    assert route.executed == "lowered" or name == "legacy subgroups"


@pytest.mark.parametrize("name", pointer_cases.CASES)
def test_lavapipe_has_untyped_pointers(lavapipe, name):
    assert assert_right(name, lavapipe).executed == "native"


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu(gpu, name):
    [result] = replay(Trace((CASES[name](),)), gpu).dispatches
    assert result.verdict in ("identical", "match"), result.reason
