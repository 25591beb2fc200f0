"""Which workgroup is searched, and in which form of the shader."""

from dataclasses import replace

import numpy as np
import pytest

from faulty_compiler import FaultyCompiler, miscompiled, with_fault
from support import glsl_kernel
from tracetool import MinimizeOptions, Trace, build_dispatch, explain, minimize

TRIPLES = """#version 450
#extension GL_EXT_control_flow_attributes : require
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer In { uint x[]; };
layout(binding = 1) writeonly buffer Out { uint y[]; };
void main() {
    uint v = x[gl_GlobalInvocationID.x];
    if (v > 1000) {
        v = (v << 1 ^ v >> 3) - (v << 2 ^ v >> 4) - (v << 5 ^ v >> 6) - (v << 7 ^ v >> 8);
    } else {
        [[unroll]] for (int k = 0; k < 2; k++) v = v * 3;
    }
    y[gl_GlobalInvocationID.x] = v + 1;
}"""


def triples(groups, odd_group, size=None):
    """With the product, whose loss of the lowest bit shows only in workgroups from `odd_group` on."""
    x = np.full(size or 8 * groups, 2, np.uint32)
    x[8 * odd_group :] = 5
    dispatch = build_dispatch(glsl_kernel(TRIPLES), (groups, 1, 1), [x, np.zeros_like(x)])
    [product] = (each for each in dispatch.kernel.shader.module.instructions if each.op == "OpIMul")
    return Trace((dispatch,)), product


class IgnoresTheBase(FaultyCompiler):
    def run_all(self, dispatches, options):
        return super().run_all((replace(each, base_group=(0, 0, 0)) for each in dispatches), options)


@pytest.mark.parametrize(("odd_group", "cores"), [(0, 2), (0, 3), (11, 3), (11, 1), (12, 2), (12, 3)])
def test_a_large_dispatch_gives_its_first_wrong_element(lavapipe, monkeypatch, odd_group, cores):
    monkeypatch.setattr("tracetool.system.core_limits", lambda: [cores])
    trace, product = triples(12, odd_group, size=1 << 18)
    found = explain(trace, with_fault(lavapipe, product.id, "result"))
    if odd_group == 12:
        assert (found.verdict, found.element) == ("identical", None)
    else:
        assert (found.element.index, found.element.value, found.element.expected) == (8 * odd_group, 43, 46)
        assert (found.departure.instruction.text, found.departure.invocation.group) == (str(product), (odd_group, 0, 0))


def test_a_fault_of_the_light_form_alone_accuses_nobody(lavapipe, monkeypatch):
    monkeypatch.setattr("tracetool.system.core_limits", lambda: [3])
    (trace, product), spoilt = triples(12, 0, size=1 << 18), []

    def compiled(kernel):
        if any(each.op == "OpConstantFalse" for each in kernel.shader.module.instructions):
            spoilt.append(kernel)
            return miscompiled(kernel, product.id, "result")

    found = explain(trace, FaultyCompiler(lavapipe, compiled))
    assert (found.verdict, found.departure) == ("identical", None) and len(spoilt) > 1


def test_a_right_element_needs_no_second_compile_of_the_whole_shader(lavapipe):
    trace, kernels = triples(3, 0)[0], []
    found = explain(trace, FaultyCompiler(lavapipe, kernels.append), index=20)
    assert (found.verdict, found.element.value, kernels.count(trace.dispatches[0].kernel)) == ("identical", 46, 1)


def test_a_driver_that_ignores_the_base_is_searched_with_all_workgroups(lavapipe):
    trace, product = triples(3, 2)
    found = explain(trace, IgnoresTheBase(lavapipe, lambda kernel: miscompiled(kernel, product.id, "result")))
    assert found.departure.instruction.text == str(product)


def test_what_goes_wrong_only_in_a_workgroup_by_itself_is_no_departure(lavapipe):
    found = explain(triples(3, 2)[0], IgnoresTheBase(lavapipe, lambda kernel: None), index=20)
    assert (found.departure, found.range, found.exit_code) == (None, None, 0)


def test_minimize_takes_no_workgroup_that_fails_only_for_its_base(lavapipe):
    trace, product = triples(3, 2)
    device = IgnoresTheBase(lavapipe, lambda kernel: miscompiled(kernel, product.id, "result"))
    cut = minimize(trace, device, options=MinimizeOptions(keep_shader=True)).dispatch
    assert (cut.base_group, cut.groups) == ((0, 0, 0), (3, 1, 1))


@pytest.mark.parametrize("needs_whole_code", [False, True])
def test_probes_go_into_a_lighter_shader_unless_the_fault_needs_the_whole_code(lavapipe, needs_whole_code):
    (trace, product), are_light = triples(1, 0), []

    def compiled(kernel):
        code = kernel.shader.module.instructions
        is_rolled = any(each.op == "OpLoopMerge" and each.loop_control == 2 for each in code)
        are_light.append(is_rolled and any(each.op == "OpConstantFalse" for each in code))
        return None if needs_whole_code and are_light[-1] else miscompiled(kernel, product.id, "result")

    assert explain(trace, FaultyCompiler(lavapipe, compiled)).departure.instruction.text == str(product)
    assert are_light[-1] != needs_whole_code
