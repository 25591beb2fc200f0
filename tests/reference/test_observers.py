"""What observers see of a run, what they can do to it, and whose error an exception is."""

from dataclasses import replace

import numpy as np
import pytest

from reference_cases import shader
from spirv_tools import assembled
from support import gemm
from tracetool import Kernel, Shader, build_dispatch
from tracetool.reference import Observer, Settings, StopRun, Taint, evaluate
from tracetool.reference.instructions import INSTRUCTIONS
from tracetool.spirv import binary, grammar
from tracetool.spirv.binary import Instruction

BUFFERS = "layout(binding = 0) buffer A { uint a[]; }; layout(binding = 1) buffer B { uint b[]; };"
NUMBERS = np.arange(4, dtype=np.uint32)


def each_lane(body, first=NUMBERS):
    return shader(f"{BUFFERS} void main() {{ uint i = gl_LocalInvocationIndex; {body} }}", first, 0 * NUMBERS, width=4)


class Multiplications(Observer):
    def __init__(self, stop_after=None):
        self.seen, self.stop_after = [], stop_after

    def instruction(self, executed):
        instruction = executed.site.instruction
        if instruction.op == "OpIMul":
            values = (
                executed.operands[instruction.operand_1],
                executed.operands[instruction.operand_2],
                executed.result,
            )
            self.seen.append([int(np.broadcast_to(each.data, executed.batch.shape).flat[3]) for each in values])
            if len(self.seen) == self.stop_after:
                raise StopRun


def test_an_observer_sees_operands_and_results_and_can_stop_the_run():
    dispatch = each_lane("uint x = a[i]; for (uint k = 2; k < 5; k++) x *= k; b[i] = x;")
    whole, stopping = Multiplications(), Multiplications(stop_after=2)
    assert evaluate(dispatch, Settings(observers=[whole])).status == "ok"
    assert whole.seen == [[3, 2, 6], [6, 3, 18], [18, 4, 72]]
    stopped = evaluate(dispatch, Settings(observers=[stopping]))
    assert stopping.seen == whole.seen[:2]
    assert stopped.stopped_at.instruction.op == "OpIMul" and not stopped.outputs


class Tainter(Observer):
    def __init__(self, kind, memory, offset):
        self.kind, self.memory, self.offset = kind, memory, offset

    def access(self, access):
        if (access.kind, access.region.memory) == (self.kind, self.memory):
            return Taint("race", "is tainted", access.offsets == self.offset)
        return None


def tainted_words(dispatch, observer, memory):
    evaluation = evaluate(dispatch, Settings(observers=[observer]))
    assert [each.kind for each in evaluation.reaching()] == ["race"]
    return np.flatnonzero(evaluation.shadows[memory].undefined.view(np.uint32)).tolist()


@pytest.mark.parametrize(
    ("body", "observer", "words"),
    [
        ("b[3 - i] = a[i] + 1;", Tainter("read", 0, 4), [2]),
        ("b[3 - i] = a[i] + 1;", Tainter("write", 1, 4), [1]),
        ("b[3 - i] = atomicAdd(a[i], 1);", Tainter("atomic", 0, 4), [2]),
        ("atomicExchange(b[i], a[i]);", Tainter("atomic", 1, 4), [1]),
    ],
)
def test_an_observer_taints_the_data_of_an_access(body, observer, words):
    assert tainted_words(each_lane(body), observer, 1) == words


def test_a_tainted_row_of_a_matrix_taints_that_row_of_the_product():
    assert tainted_words(gemm(8, 8, 8), Tainter("read", 0, 2 * 8 * 2), 2) == list(range(16, 24))


def test_an_exception_on_a_valid_module_is_our_error(monkeypatch):
    monkeypatch.setitem(INSTRUCTIONS, "OpIAdd", lambda machine, step: [][0])
    evaluation = evaluate(each_lane("b[i] = a[i] + 1;"))
    assert evaluation.status == "unsupported"
    assert evaluation.reason.startswith("internal error in tracetool")
    assert "IndexError" in evaluation.reason and "OpIAdd" in evaluation.reason


def test_an_exception_on_an_invalid_module_names_what_is_invalid():
    module = assembled("", "%x = OpCompositeExtract %u32 %zero 0")
    evaluation = evaluate(build_dispatch(Kernel(Shader(module.to_bytes())), (1, 1, 1), []))
    assert evaluation.status == "unsupported" and "internal" not in evaluation.reason
    assert "not valid SPIR-V" in evaluation.reason and "OpCompositeExtract" in evaluation.reason


@pytest.mark.parametrize(
    ("expression", "op", "decoration", "undefined"),
    [
        ("a[i] + 1", "OpIAdd", "NoSignedWrap", [1]),
        ("a[i] + 1", "OpIAdd", "NoUnsignedWrap", [2]),
        ("a[i] * 2", "OpIMul", "NoUnsignedWrap", [2]),
        ("a[i] << 1", "OpShiftLeftLogical", "NoSignedWrap", [1]),
    ],
)
def test_a_result_that_wraps_against_its_decoration_is_undefined(expression, op, decoration, undefined):
    dispatch = each_lane(f"b[i] = {expression};", np.array([0, 2**31 - 1, 2**32 - 1, 5], np.uint32))
    module = dispatch.kernel.shader.module
    [target] = [each.id for each in module.instructions if each.op == op]
    instructions = list(module.instructions)
    at = instructions.index(next(module.declared("OpDecorate")))
    instructions.insert(at, Instruction("OpDecorate", operands=(target, grammar.value_of("Decoration", decoration))))
    kernel = replace(dispatch.kernel, shader=Shader(binary.encode(module.header, instructions)))
    evaluation = evaluate(replace(dispatch, kernel=kernel))
    assert np.flatnonzero(evaluation.shadows[1].undefined.view(np.uint32)).tolist() == undefined


@pytest.mark.parametrize(
    "condition", ["a[i] > 1 && gl_LocalInvocationID.x == 2", "a[i] > 1 || gl_LocalInvocationID.x != 2"]
)
def test_a_short_circuit_is_tainted_only_where_the_tainted_side_decides(condition):
    class EveryRead(Observer):
        def access(self, access):
            return Taint("race", "is tainted", access.offsets >= 0) if access.kind == "read" else None

    assert tainted_words(each_lane(f"b[i] = uint({condition});"), EveryRead(), 1) == [2]


def test_an_observer_watches_chosen_instructions_and_taints_their_results():
    dispatch = each_lane("b[i] = a[i] * 3 + 1;")

    class Products(Observer):
        watched = frozenset(each.id for each in dispatch.kernel.shader.module.instructions if each.op == "OpIMul")

        def watch(self, executed):
            return Taint("feature", "is large", executed.result.data > 3)

    evaluation = evaluate(dispatch, Settings(observers=[Products()]))
    assert (evaluation.shadows[1].undefined.view(np.uint32) != 0).tolist() == [False, False, True, True]


def test_an_observer_hears_of_some_turns_of_a_long_loop():
    dispatch, seen = each_lane("for (uint k = 0; k < 70; k++) b[i] += k;"), []
    module = dispatch.kernel.shader.module
    counter = next(id for id in module.definitions if module.name(id) == "k")

    class Turns(Observer):
        def turn(self, turn):
            seen.append((turn.count, turn.value_of(counter).data.item()))

    evaluate(dispatch, Settings(observers=[Turns()]))
    assert seen == [(count, count) for count in (*range(32, 40), *range(64, 71))]
