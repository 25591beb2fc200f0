import numpy as np
import pytest

from spirv_tools import assembled, compiled
from tracetool.spirv.module import Module
from tracetool.spirv.reflect import reflect, spec_constants
from tracetool.spirv.specialize import Specialized

OPERATIONS = {
    "%s32 SDiv %a %b": -3,
    "%s32 SRem %a %b": -1,
    "%s32 SMod %a %b": 1,
    "%u32 UDiv %a %b": (2**32 - 7) // 2,
    "%u32 UMod %a %zero": 0,
    "%s32 IMul %a %a": 49,
    "%s32 ISub %b %a": 9,
    "%s32 SNegate %a": 7,
    "%s32 Not %a": 6,
    "%s32 ShiftRightArithmetic %a %b": -2,
    "%s32 ShiftRightLogical %a %b": (2**32 - 7) >> 2,
    "%s32 ShiftLeftLogical %a %b": -28,
    "%bool SLessThan %a %b": 1,
    "%bool ULessThan %a %b": 0,
    "%s32 Select %flag %a %b": 2,
    "%s32 CompositeExtract %pair 1": 2,
    "%v2 CompositeInsert %b %pair 0": (2, 2),
    "%v2 VectorShuffle %pair %pair 3 0": (2, 2**32 - 7),
    "%v2 IAdd %pair %pair": (2**32 - 14, 4),
    "%f32 QuantizeToF16 %third": int(np.float32(np.float16(1 / 3)).view("u4")),
    "%f64 FConvert %third": int(np.float64(np.float32(1 / 3)).view("u8")),
    "%u64 SConvert %a": 2**64 - 7,
    "%u64 UConvert %a": 2**32 - 7,
}


def test_operations():
    declarations = """
        %u64 = OpTypeInt 64 0
        %f64 = OpTypeFloat 64
        %v2 = OpTypeVector %s32 2
        %a = OpSpecConstant %s32 100
        %b = OpSpecConstant %s32 2
        %flag = OpSpecConstantTrue %bool
        %third = OpSpecConstant %f32 0.333333333
        %pair = OpSpecConstantComposite %v2 %a %b
    """ + "".join(f"%r{n} = OpSpecConstantOp {text}\n" for n, text in enumerate(OPERATIONS))
    module = assembled(declarations, annotations="OpDecorate %a SpecId 0\nOpDecorate %flag SpecId 1")
    specialized = Specialized(module, {0: 2**32 - 7, 1: 0})
    for (text, expected), each in zip(OPERATIONS.items(), module.declared("OpSpecConstantOp"), strict=True):
        wrapped = expected + 2**32 if isinstance(expected, int) and expected < 0 else expected
        assert specialized.constant(each.id) == wrapped, text


def test_a_long_chain_gives_the_workgroup_size():
    chain = "%n0 = OpSpecConstant %u32 1\n" + "".join(
        f"%n{n + 1} = OpSpecConstantOp %u32 IAdd %n{n} %n0\n" for n in range(5000)
    )
    module = assembled(chain, modes="OpExecutionModeId %main LocalSizeId %n5000 %n1 %n0")
    assert reflect(module, "main", {}).workgroup_size == (5001, 2, 1)


@pytest.mark.parametrize(("values", "lanes", "items"), [({}, 1, 6), ({0: 64, 1: 10}, 64, 20)])
def test_sizes_follow_the_constants(values, lanes, items):
    module = Module.parse(
        compiled("""
        layout(local_size_x_id = 0, local_size_y = 2) in;
        layout(constant_id = 1) const int N = 3;
        layout(constant_id = 7) const bool FAST = true;
        layout(constant_id = 8) const float16_t SCALE = 1.5hf;
        shared f16vec2 tile[N * 2];
        shared float unused[100];
        layout(push_constant) uniform P { uint n; layout(row_major) mat2x3 m; };
        void main() { if (FAST) tile[n] = f16vec2(SCALE); }""")
    )
    reflection = reflect(module, "main", values)
    assert (reflection.workgroup_size, reflection.shared_size) == ((lanes, 2, 1), 4 * items)
    assert reflection.push_constant_size == 8 + 3 * 8
    constants = {id: (each.name, each.size, each.default) for id, each in spec_constants(module).items() if id}
    assert constants == {1: ("N", 4, 3), 7: ("FAST", 4, 1), 8: ("SCALE", 2, 0x3E00)}
