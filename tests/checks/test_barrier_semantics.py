"""A control barrier orders a storage class only together with a memory barrier for it."""

from dataclasses import replace

import numpy as np
import pytest

from checks.cases import A_GPU, checked, counting, dispatch, kinds, zeros
from tracetool.trace.data import InMemory
from tracetool.trace.model import Shader

VULKAN_MODEL = "#pragma use_vulkan_memory_model\n"


def control(storage=None, execution="Workgroup", memory="Workgroup"):
    semantics = f"gl_StorageSemantics{storage}, gl_SemanticsAcquireRelease" if storage else "0, 0"
    return f"controlBarrier(gl_Scope{execution}, gl_Scope{memory}, {semantics});"


def exchange(memory, between, partner=8, **options):
    """Two subgroups of 8, each turn with the same accesses."""
    body = f"""for (int turn = 0; turn < 3; turn++) {{
        {memory}[L] = a[L] + turn; {between} b[L + 16] = {memory}[L ^ {partner}]; groupMemoryBarrier(); barrier(); }}"""
    return dispatch(
        body, counting(16), zeros(32), lanes=16, shared="shared float s[16];", sharing="coherent", **options
    )


@pytest.mark.parametrize("prelude", ["", VULKAN_MODEL])
@pytest.mark.parametrize(
    ("between", "ordered"),
    [
        (control(), ""),
        ("barrier();", "s"),
        (control("Buffer"), "b"),
        (control("Image"), ""),
        (control("Shared", memory="Subgroup"), ""),
        (f"memoryBarrierShared(); {control()}", "s"),
        (f"{control()} memoryBarrierShared();", "s"),
        (f"subgroupMemoryBarrier(); {control()}", ""),
        ("memoryBarrierBuffer(); barrier();", "sb"),
        ("barrier(); memoryBarrierBuffer();", "sb"),
        ("memoryBarrier();", ""),
    ],
)
def test_what_a_barrier_orders_in_a_workgroup(between, ordered, prelude):
    for memory in "sb":
        assert kinds(checked(exchange(memory, between, prelude=prelude))) == (set() if memory in ordered else {"race"})


@pytest.mark.parametrize(
    ("between", "ordered"),
    [
        ("subgroupBarrier();", "sb"),
        (control(execution="Subgroup", memory="Subgroup"), ""),
        (control("Shared", memory="Subgroup"), "s"),
        (f"subgroupMemoryBarrierBuffer(); {control()}", "b"),
        (f"memoryBarrierShared(); {control(execution='Subgroup')}", "s"),
    ],
)
def test_what_a_barrier_orders_in_a_subgroup(between, ordered):
    for memory in "sb":
        assert kinds(checked(exchange(memory, between, partner=1))) == (set() if memory in ordered else {"race"})


def test_the_finding_names_the_missing_memory_barrier():
    [finding] = checked(exchange("s", control("Buffer"))).findings
    assert "does not order shared memory" in finding.message and "memoryBarrierShared()" in finding.fix


def test_the_barrier_of_an_early_glslang_has_no_semantics_and_is_right():
    work = exchange("s", control())
    words = np.frombuffer(work.kernel.shader.code, np.uint32).copy()
    words[2] = 8 << 16 | 2
    assert not checked(replace(work, kernel=replace(work.kernel, shader=Shader(words.tobytes())))).findings


def blamed(body, wrong_at):
    """b starts as zeros, and ends as a and a backwards."""
    values = np.concatenate([counting(16), counting(16)[::-1]])
    values[wrong_at] = 777
    work = dispatch(body, counting(16), zeros(32), lanes=16, sharing="coherent")
    return checked(work.with_recording({1: InMemory(values)}, A_GPU))


@pytest.mark.parametrize(
    ("fence", "wrong_at", "blame"),
    [("memoryBarrierBuffer();", 20, "driver"), ("", 20, "shader"), ("", 3, "undetermined")],
)
def test_a_missing_memory_barrier_takes_the_blame_for_what_it_reaches(fence, wrong_at, blame):
    assert blamed(f"b[L] = a[L]; {fence} barrier(); b[L + 16] = b[15 - L];", wrong_at).blame == blame


def test_a_store_after_a_load_and_a_plain_barrier_accuses_nobody():
    result = blamed("b[L + 16] = a[15 - L] + b[15 - L]; barrier(); b[L] = a[L];", 20)
    assert (result.findings, result.blame) == ((), "undetermined") and "memoryBarrierBuffer" in result.evidence


def test_the_plain_load_that_starts_a_compare_and_swap_loop_is_no_finding():
    body = (
        "uint old = b[0], seen; do { seen = old; old = atomicCompSwap(b[0], seen, seen + a[L]); } while (old != seen);"
    )
    words = counting(8, np.uint32)
    result = checked(dispatch(body, words, words[:1] * 0, types=("uint", "uint"), sharing="coherent"))
    assert not result.findings and "atomics" in result.notes[0]


@pytest.mark.parametrize(("scope", "blame"), [("Workgroup", "undetermined"), ("Device", "driver")])
def test_workgroups_that_meet_at_an_atomic_of_a_narrow_scope_accuse_no_driver(scope, blame):
    words = counting(8, np.uint32)
    work = dispatch(
        f"atomicAdd(b[0], 1, gl_Scope{scope}, 0, 0);", words, words[:1] * 0, types=("uint", "uint"), groups=2
    )
    assert checked(work.with_recording({1: InMemory(np.uint32([8]))}, A_GPU)).blame == blame
