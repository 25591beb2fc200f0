"""What a device lacks, what tracetool does not know, and tracetool's own bugs are `unsupported`, and blame nobody."""

from dataclasses import replace

import pytest

from device_cases import scale
from support import gemm
from tracetool.devices.base import RunOptions
from tracetool.devices.lowering import passes
from tracetool.devices.select import open_device
from tracetool.spirv.binary import Instruction, encode_string
from tracetool.spirv.builder import Builder
from tracetool.spirv.grammar import value_of
from tracetool.trace.data import Zeros
from tracetool.trace.model import Shader

QCOM = "TileShadingQCOM"
DECLARATIONS = {
    QCOM: Instruction("OpCapability", operands=(value_of("Capability", QCOM),)),
    "capability #60000": Instruction("OpCapability", operands=(60000,)),
    "SPV_ACME_cooperative_matrix_magic": Instruction(
        "OpExtension", operands=encode_string("SPV_ACME_cooperative_matrix_magic")
    ),
}


def declaring(dispatch, declaration):
    module = dispatch.kernel.shader.module
    builder = Builder(module)
    builder.add(declaration)
    shader = Shader(builder.build(module.instructions[len(module.preamble) :]).to_bytes())
    return replace(dispatch, kernel=replace(dispatch.kernel, shader=shader))


@pytest.mark.parametrize("name", DECLARATIONS)
@pytest.mark.parametrize("options", [RunOptions(), RunOptions(native=True), RunOptions(lower=True)])
def test_it_is_refused_by_name(lavapipe, name, options):
    execution = lavapipe.run(declaring(gemm(), DECLARATIONS[name]), options)
    assert execution.status == "unsupported" and name in execution.reason


def test_a_bug_in_the_lowering_is_ours(lavapipe, monkeypatch):
    monkeypatch.setattr(passes, "PASSES", (lambda module, target: {}["missing"],))
    unseen = declaring(gemm(), Instruction("OpSourceExtension", operands=encode_string("in no cache")))
    execution = lavapipe.run(unseen, RunOptions(lower=True))
    assert execution.status == "unsupported"
    assert "internal error in tracetool" in execution.reason and "KeyError" in execution.reason


def test_a_bug_in_the_drivers_process_is_ours():
    broken = Zeros(64)
    broken.read_into = None
    dispatch = scale()
    dispatch = replace(dispatch, memories=(replace(dispatch.memories[0], before=broken), dispatch.memories[1]))
    with open_device("lavapipe") as device:
        first, second = device.run_all([dispatch, scale()], RunOptions())
    assert first.status == "unsupported" and "internal error in tracetool" in first.reason
    assert second.status == "ok" and not second.flaky_crash


def test_a_device_lists_what_a_recording_keeps(lavapipe):
    properties = lavapipe.info.recorder("native").properties
    assert properties.limits["maxStorageBufferRange"] == 128 << 20
    assert properties.limits["maxComputeWorkGroupCount"] == (65535, 65535, 65535)
    assert properties.subgroup_range == (8, 8) and "cooperativeMatrix" in properties.features
    assert {(each.m, each.n, each.k) for each in properties.products} == {(8, 8, 8)}
