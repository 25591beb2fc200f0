"""The subgroup size that a kernel which states none is given."""

import numpy as np
import pytest

from tracetool import Kernel, Trace, build_dispatch, glsl_shader, open_device, open_trace, record

SOURCE = """#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = WIDTH) in;
layout(binding = 0) buffer Counts { uint counts[]; };
void main() { counts[gl_LocalInvocationIndex] = subgroupAdd(1u); }
"""


def counting(width):
    kernel = Kernel(glsl_shader(SOURCE, {"WIDTH": width}), full_subgroups=True)
    return build_dispatch(kernel, (1, 1, 1), [np.zeros(width, np.uint32)])


def counts_on(device, dispatch):
    return device.run(dispatch).outputs[0].read().view(np.uint32).tolist()


@pytest.mark.parametrize(("width", "counts"), [(24, [8] * 24), (35, [32] * 32 + [3] * 3), (34, [32] * 32 + [2] * 2)])
def test_full_subgroups_are_never_smaller_than_a_devices(width, counts, tmp_path):
    with open_device("reference") as reference:
        assert counts_on(reference, counting(width)) == counts
        record(Trace((counting(width),)), reference, tmp_path / "trace")
    assert open_trace(tmp_path / "trace").dispatches[0].array(0).tolist() == counts


def test_a_device_leaves_the_last_subgroup_partial_too(lavapipe):
    size = lavapipe.info.subgroup_size
    assert counts_on(lavapipe, counting(35)) == [size] * 32 + [3] * 3
