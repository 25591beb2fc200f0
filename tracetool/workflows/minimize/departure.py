"""Slices the shader down to what its departure from the reference depends on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tracetool.errors import UnsupportedError
from tracetool.spirv import types
from tracetool.spirv.slicing import backward_slice
from tracetool.spirv.unrolling import with_rolled_loops
from tracetool.trace.data import Zeros
from tracetool.trace.model import Dispatch, Shader
from tracetool.workflows.explain.instrumenting import Instrumenter, LogPlan, Probe, log_sizes, with_buffers
from tracetool.workflows.explain.probes import Probes
from tracetool.workflows.explain.results import Departure
from tracetool.workflows.explain.tape import dependences_of, places_of
from tracetool.workflows.explain.trial import Trial
from tracetool.workflows.minimize.search import Search
from tracetool.workflows.minimize.shader import simplified

_WORTH_SLICING = 6000
"""Bytes. A smaller shader is reduced in time anyway, and then keeps its own outputs."""


def slice_by_departure(search: Search) -> Departure | None:
    """The sliced shader's only output is a probe on the departure. Gives that, as the shader had it before."""
    device, dispatch, oracle = search.oracle.device, search.dispatch, search.oracle
    if not (device and dispatch.kernel and search.best.actual and len(dispatch.kernel.shader.code) > _WORTH_SLICING):
        return None
    found, trial = oracle.explain(dispatch, search.best.actual, search.remaining * 0.75)
    departure = found.departure
    if departure and trial and trial.tape.group == departure.invocation.group:
        try:
            candidates = (simplified(each, search.remaining) for each in _slices(dispatch, trial, departure))
            any(search.attempt(each, invented=_invented(search, each)) for each in candidates)
        except UnsupportedError:  # The shader has no room for a probe.
            pass
    return departure


def _invented(search: Search, sliced: Dispatch) -> frozenset[int]:
    return search.best.invented.union(range(len(search.dispatch.memories), len(sliced.memories)))


def _slices(dispatch: Dispatch, trial: Trial, departure: Departure) -> Iterator[Dispatch]:
    """The shader cut down to the departure: without the barriers that the values do not need, then with them."""
    tape = trial.tape
    probes, position = Probes(tape, True, False), departure.instruction.position
    departing = tape.module.instructions[position]
    if departure.following:  # The tag at the end counts how often an invocation went on rightly.
        chosen = sorted(each for each in probes.milestones if each.position in probes.ends)
        hashed = frozenset([tape.dependences.block_of[departure.following.position]])
    else:
        chosen, hashed = sorted(probes.readable([Probe(position, "value" if departing.id else "reload")])), frozenset()
    if not chosen:
        return
    subjects = [(each, *probes.subject(each)) for each in chosen]
    size = np.array(log_sizes(subjects[0][2]))
    x, y, z = departure.invocation.local
    width, height, _ = tape.kernel.reflection.workgroup_size
    lane = x + width * (y + height * z)
    ran = (time for time in tape.times[position] if tape.is_active(time, lane))
    earlier = (
        0
        if departure.following
        else next((n for n, at in enumerate(ran) if tape.turns(at, lane) == departure.turns), 0)
    )
    words, subgroups = max(int(size[1:].max()), 4), tape.batch.shape[3]
    alone = replace(dispatch, base_group=tape.group, groups=(1, 1, 1))
    plan = LogPlan(
        subjects, hashed, int(size[0]), words, words, subgroups, None, starts=[*(-earlier * size).tolist(), 1]
    )
    module = with_rolled_loops(tape.module) if trial.forms[0].is_light else tape.module
    instrumenter = Instrumenter(alone, module, tape.batch.subgroup_size, plan)
    logs = [Zeros(16 * tape.lanes * (int(size[0]) + 1)), Zeros(8 * (subgroups + 1) * words)]
    probed = with_buffers(alone, instrumenter.run(), [Zeros(16), *logs], instrumenter.slot)
    if isinstance(type := subjects[0][2], types.CooperativeMatrix):
        probed = replace(probed, buffers=(*probed.buffers[:-1], replace(probed.buffers[-1], type=type.item.element)))
    assert probed.kernel
    dependences, first = dependences_of(probed), len(dispatch.memories)
    wanted = dependences.writers(place for memory in (first + 1, first + 2) for place in places_of(probed, memory))
    code, label = dependences.module.instructions, tape.dependences.block_of[position]
    wanted += [each for each, block in dependences.block_of.items() if block == label and code[each] == departing]
    barriers = [each for each in dependences.block_of if code[each].op == "OpControlBarrier"]
    for shader in dict.fromkeys(
        Shader(backward_slice(dependences, [*wanted, *more]).to_bytes()) for more in ([], barriers)
    ):
        yield replace(probed, kernel=replace(probed.kernel, shader=shader))
