"""Real applications' shaders have no findings, until a barrier is taken out of them."""

from dataclasses import replace

import pytest

from apps.real import APPLICATIONS, capture_application
from tracetool.checks.inspection import inspect
from tracetool.spirv.module import Module
from tracetool.trace.model import Shader
from tracetool.trace.reader import open_trace
from tracetool.workflows.check import check

pytestmark = pytest.mark.apps


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("captures")


@pytest.mark.parametrize("name", APPLICATIONS)
def test_no_findings(name, folder):
    result = check(open_trace(capture_application(name, folder, all=True)))
    assert [each for each in result.dispatches if each.findings or each.blame != "none"] == []
    # slangpy does use matrices in SPIR-V 1.3 without requiring full subgroups.
    notes = [note for each in result.dispatches for note in each.notes]
    # Most applications read their results with no barrier to the host.
    notes = [note for note in notes if "dstAccessMask HOST_READ" not in note]
    assert ["VUID 10770" in note for note in notes] == ([True] if name == "slangpy" else [])
    assert result.exit_code == 0


def test_llama_cpp_without_a_barrier(folder):
    trace = open_trace(capture_application("llama", folder, all=True))
    work = next(each for each in trace.dispatches if each.reflection.cooperative)
    module = work.kernel.shader.module
    # Those of the main loop: after it fills the shared tiles, and after it has used them.
    for at in [at for at, each in enumerate(module.instructions) if each.op == "OpControlBarrier"][:2]:
        shader = Shader(Module(module.header, module.instructions[:at] + module.instructions[at + 1 :]).to_bytes())
        found = inspect(replace(work, kernel=replace(work.kernel, shader=shader), groups=(1, 1, 1))).findings
        assert {each.kind for each in found} == {"race"}
