"""Generated kernels: lowered equals the reference executor, whatever the shapes, types, layouts and subgroup size."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowering.checks import dispatch_of, run_lowered, whole_numbers
from spirv_tools import run_tool
from tracetool.devices.select import open_device
from tracetool.elements import ELEMENT_TYPES
from tracetool.spirv.types import align
from tracetool.trace.model import Shader
from tracetool.verdict.judge import compare

TYPES = [("f16", "f16"), ("f16", "f32"), ("bf16", "f32"), ("f32", "f32"), ("e4m3", "f16"), ("e5m2", "f32")]
TYPES += [("s8", "s32"), ("u8", "u32")]
POINTEES = {"uint": 4, "uvec4": 16, "u16vec2": 4}
USES = ("gl_MatrixUseA", "gl_MatrixUseB", "gl_MatrixUseAccumulator")

sizes = st.sampled_from([16, 8, 4, 1, 3, 12])
placements = st.tuples(st.booleans(), st.sampled_from([None, *POINTEES]), st.integers(0, 2))
"""Column-major or not, the pointer's type if it is not the matrix's, and the padding of a line in 16 bytes."""


@pytest.fixture(scope="module")
def executor():
    with open_device("reference") as device:
        yield device


def operand(binding, name, shape, placement, subgroups, values):
    """A buffer with one tile for each subgroup: its declaration, the arguments that address a tile, and its content."""
    is_column_major, pointee, padding = placement
    element = ELEMENT_TYPES[name]
    lines, length = shape[::-1] if is_column_major else shape
    if pointee and length * element.size % 4:
        pointee = None
    line_size = align(length * element.size, 16) + 16 * padding
    stride = line_size // POINTEES.get(pointee, element.size)
    item = pointee or ELEMENT_TYPES[name].glsl_name
    declaration = f"layout(binding = {binding}) buffer B{binding} {{ {item} b{binding}[]; }};\n"
    place = f"b{binding}, gl_SubgroupID * {lines * stride}, {stride}, {'COLUMNS' if is_column_major else 'ROWS'}"
    return declaration, place, values((subgroups * lines, line_size // element.size)).astype(element.dtype)


@settings(max_examples=30)
@given(
    types=st.sampled_from(TYPES),
    tile=st.tuples(sizes, sizes, sizes),
    places=st.tuples(placements, placements, placements, placements),
    lanes=st.sampled_from([32, 8, 4, 16, 64, 128]),
    subgroups=st.integers(1, 3),
    is_whole=st.booleans(),
    seed=st.integers(0, 99),
)
def test_lowered_equals_reference(lavapipe, executor, types, tile, places, lanes, subgroups, is_whole, seed):
    (inputs, output), (m, n, k), rng = types, tile, np.random.default_rng(seed)
    is_float = ELEMENT_TYPES[inputs].kind == "float"

    def values(shape):
        if not is_float:
            return rng.integers(-128, 128, shape)
        return rng.integers(-3, 4, shape) if is_whole else rng.standard_normal(shape)

    matrices = [(inputs, (m, k)), (inputs, (k, n)), (output, (m, n)), (output, (m, n))]
    operands = [operand(at, *matrices[at], places[at], subgroups, values) for at in range(4)]
    declarations, addressed, arrays = zip(*operands, strict=True)
    loads = [
        f"Matrix({ELEMENT_TYPES[name].glsl_name}, {rows}, {columns}, {use}) m{at}; coopMatLoad(m{at}, {addressed[at]});"
        for at, ((name, (rows, columns)), use) in enumerate(zip(matrices, USES, strict=False))
    ]
    source = f"""{"".join(declarations)}
    void main() {{
        {" ".join(loads)}
        for (uint round = 0; round <= gl_SubgroupID; round++) m2 = coopMatMulAdd(m0, m1, m2);
        coopMatStore(m2, {addressed[3]});
    }}"""
    dispatch = dispatch_of(source, arrays, lanes=lanes, size=(lanes * subgroups, 1, 1))
    expected = executor.run(dispatch)
    assert expected.status == "ok", expected.reason
    lowered = run_lowered(lavapipe, dispatch)
    judged = compare(dispatch.with_recording(expected.outputs, None), lowered.recording)
    assert judged.verdict in ("identical", "match"), judged
    if is_whole or not is_float:
        as_numbers = ELEMENT_TYPES[output].dtype
        np.testing.assert_array_equal(lowered.array(3).ravel(), expected.outputs[3].read().view(as_numbers))


STEPS = (
    "x = x * 5u + 3u;",
    "x += subgroupAdd(x & 7u);",
    "x ^= subgroupExclusiveAdd(x & 3u);",
    "x += subgroupBroadcastFirst(x) >> 1;",
    "x += subgroupBallotBitCount(subgroupBallot((x & 2u) == 0u));",
    "kept[x & 1u] += subgroupMax(x & 255u);",
)
CONDITIONS = ("x % 3u == 0u", "(x & 7u) != 0u", "gl_SubgroupID == 1u", "(x > 99u && subgroupAny(x % 13u == 0u))")


def random_code(rng, depth, exits, calls):
    """Nested statements. `exits` are those that may end a branch here."""

    def inner(exits=exits):
        return f"{{ {random_code(rng, depth - 1, exits, calls)} }}"

    def statement():
        condition, kind = rng.choice(CONDITIONS), rng.integers(7) if depth else rng.integers(2)
        in_loop = [*exits, "break;", "continue;"]
        return [
            lambda: rng.choice([*STEPS, *calls]),
            lambda: f"{rng.choice(STEPS)} if (x % 5u == 0u) {{ {rng.choice(STEPS)} {rng.choice(exits)} }}",
            lambda: f"if ({condition}) {inner()} else {inner()}",
            lambda: f"if ({condition}) {inner()}",
            lambda: f"for (uint i = x & 3u; i > 0u; i--) {inner(in_loop)}",
            lambda: f"{{ uint i = 0u; do {inner(in_loop)} while (++i < 3u && {condition}); }}",
            lambda: f"switch (x % 3u) {{ case 0u: {inner()} break; case 2u: {inner([*exits, 'break;'])} break; }}",
        ][kind]()

    return " ".join(statement() for _ in range(2))


@pytest.mark.parametrize("seed", range(6))
def test_subgroup_operations_in_random_control_flow(lavapipe, executor, seed):
    rng, lanes = np.random.default_rng(seed), [32, 16, 4][seed % 3]
    source = f"""layout(binding = 0) buffer B {{ uint b[]; }};
    uint kept[2] = uint[](0u, 0u);
    uint called(uint x) {{ {random_code(rng, 1, ["return x;"], [])} return x + 1u; }}
    void main() {{
        uint x = b[gl_LocalInvocationIndex];
        {random_code(rng, 2, ["b[gl_LocalInvocationIndex] = ~x; return;"], ["x += called(x);"] * 3)}
        b[gl_LocalInvocationIndex] = called(x) + kept[0] + 2u * kept[1];
    }}"""
    dispatch = dispatch_of(source, [whole_numbers(64, np.uint32, seed, 0, 200)], lanes=lanes, size=(64, 1, 1))
    expected = executor.run(dispatch)
    assert expected.status == "ok", expected.reason
    if seed % 2:
        # glslang keeps values in variables. Other compilers give phis.
        shader = Shader(run_tool("spirv-opt", dispatch.kernel.shader.code, "--ssa-rewrite"))
        dispatch = replace(dispatch, kernel=replace(dispatch.kernel, shader=shader))
    np.testing.assert_array_equal(run_lowered(lavapipe, dispatch).array(0), expected.outputs[0].read().view(np.uint32))
