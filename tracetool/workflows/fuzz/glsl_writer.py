"""Turns a generated program into GLSL, buffers and a dispatch."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tracetool.elements import ElementType
from tracetool.spirv.reflection_model import MatrixType
from tracetool.spirv.types import align
from tracetool.trace.build import build_dispatch, glsl_shader
from tracetool.trace.data import digest
from tracetool.trace.model import Dispatch, Kernel
from tracetool.workflows.fuzz import syntax_tree as tree
from tracetool.workflows.suite import inputs
from tracetool.workflows.suite.case import prepare, read_shader_file
from tracetool.workflows.suite.conversions import convertible
from tracetool.workflows.suite.expected import Array, as_f64
from tracetool.workflows.suite.networks import network_case
from tracetool.workflows.suite.tensor_layouts import tensor_case
from tracetool.workflows.suite.tile_windows import alignment

_USES = {"A": "gl_MatrixUseA", "B": "gl_MatrixUseB", "accumulator": "gl_MatrixUseAccumulator"}
_POINTEES = {"words": ("uint", 4), "vectors": ("uvec4", 16)}
_KINDS = {tree.MatrixProgram: "matrices", tree.TensorProgram: "tensor", tree.NetworkProgram: "network"}
_GUARD = 0x35
"""Fills the results at first. It makes an ordinary number in every type."""
_ALIGNED = 16
"""Elements. Each subgroup's data starts at a multiple of this, which suits every type and pointee."""


def name_of(program: tree.Program) -> str:
    return f"{_KINDS[type(program)]}-{digest(repr(program).encode()).hex()[:8]}"


def dispatch_of(program: tree.Program) -> Dispatch:
    """The dispatch has no recording, so a replay compares it with the reference, as the fuzzer does."""
    if isinstance(program, tree.MatrixProgram):
        writer = GlslWriter(program)
        kernel = Kernel(glsl_shader(writer.source, cache=False), subgroup_size=program.lanes)
        return build_dispatch(kernel, (program.groups, 1, 1), writer.arrays, name=name_of(program))
    if isinstance(program, tree.TensorProgram):
        case = tensor_case("tensor", program.matrix, program.lanes, program.tensor, program.slices)
    else:
        case = network_case(program.network)
    return replace(prepare(case, program.seed).dispatch.with_recording({}, None), name=name_of(program))


class GlslWriter:
    """Writes a matrix program as GLSL. Each result has a buffer of its own, and loads of one type share one."""

    def __init__(self, program: tree.MatrixProgram) -> None:
        self._program = program
        self._instances = program.groups * program.subgroups
        self._lines: list[str] = []
        self._functions: dict[str, str] = {}
        self._buffers: dict[str, list[Array]] = defaultdict(list)
        self._views: dict[str, tuple[str, str]] = {}
        """The buffer and the element type of each array that the shader declares."""
        self._staged: dict[ElementType, int] = defaultdict(int)
        self._uses_matrix2 = False
        self._count = 0
        if count := program.uneven_barriers:
            self._lines.append(f"for (uint i = 0; i < gl_SubgroupID * {count}; ++i) subgroupBarrier();")
        for number, (expression, access) in enumerate(program.results):
            self._store(self._value(expression), expression.matrix, access, f"result{number}")

    @property
    def arrays(self) -> list[Array]:
        return [np.concatenate(parts) for parts in self._buffers.values()]

    @property
    def source(self) -> str:
        program, bindings = self._program, list(self._buffers)
        common = read_shader_file("common.glsl").decode().splitlines()
        lines = ["#version 450", *(line for line in common if line.startswith("#extension"))]
        if self._uses_matrix2:
            lines.append("#extension GL_NV_cooperative_matrix2 : require")
        lines.append(f"layout(local_size_x = {program.lanes * program.subgroups}) in;")
        for name, (buffer, type) in self._views.items():
            lines.append(f"layout(binding = {bindings.index(buffer)}) buffer Block_{name} {{ {type} {name}[]; }};")
        lines += [f"shared {type.glsl_name} staged_{type}[{size}];" for type, size in self._staged.items()]
        instance = f"const uint instance = gl_WorkGroupID.x * {program.subgroups} + gl_SubgroupID;"
        body = [f"    {line}" for line in [instance, *self._lines]]
        return "\n".join([*lines, *self._functions.values(), "void main() {", *body, "}", ""])

    def _declare(self, matrix: MatrixType, value: str = "") -> str:
        self._count += 1
        declaration = f"{_glsl_type(matrix)} m{self._count}"
        self._lines.append(f"{declaration} = {value};" if value else f"{declaration};")
        return f"m{self._count}"

    def _value(self, expression: tree.Expression) -> str:
        """Writes the statements that compute it, and returns its variable."""
        matrix = expression.matrix
        match expression:
            case tree.Load():
                return self._load(expression)
            case tree.Fill(value=value):
                return self._declare(matrix, f"{_glsl_type(matrix)}({matrix.type.glsl_name}({value}))")
            case tree.Unary():
                return self._unary(expression, self._value(expression.operand))
            case tree.Binary(operator=operator, left=left, right=right):
                return self._declare(matrix, f"{self._value(left)} {operator} {self._value(right)}")
            case tree.MultiplyAdd(product=product, turns=turns):
                a, b, total = self._value(expression.a), self._value(expression.b), self._value(expression.c)
                loop = f"for (int turn = 0; turn < {turns}; ++turn) " if turns > 1 else ""
                operands = ", gl_MatrixOperandsSaturatingAccumulation" if product.saturating else ""
                self._lines.append(f"{loop}{total} = coopMatMulAdd({a}, {b}, {total}{operands});")
                return total
            case tree.Choice(even=even, odd=odd):
                chosen = self._declare(matrix)
                for opening, branch in (("if (gl_WorkGroupID.x % 2 == 0) {", even), ("} else {", odd)):
                    self._lines.append(opening)
                    start = len(self._lines)
                    self._lines.append(f"{chosen} = {self._value(branch)};")
                    self._lines[start:] = [f"    {line}" for line in self._lines[start:]]
                self._lines.append("}")
                return chosen

    def _unary(self, expression: tree.Unary, x: str) -> str:
        matrix, operation, type = expression.matrix, expression.operation, expression.matrix.type.glsl_name
        self._uses_matrix2 |= matrix.use != expression.operand.matrix.use
        direct = {"negate": f"-{x}", "scale": f"{x} * {type}(3)", "convert": f"{_glsl_type(matrix)}({x})"}
        if operation in direct:
            return self._declare(matrix, direct[operation])
        if operation == "elements":
            self._lines.append(f"for (int i = 0; i < {x}.length(); ++i) {x}[i] = max({x}[i], {type}(1)) + {type}(2);")
            return x
        self._uses_matrix2 = True
        result = self._declare(matrix)
        if operation == "per-element":
            name, parameters = f"shift_{matrix.type}", f"const in uint row, const in uint column, const in {type} x"
            self._functions[name] = f"{type} {name}({parameters}) {{ return x + {type}(row + 2 * column); }}"
            self._lines.append(f"coopMatPerElementNV({result}, {x}, {name});")
        else:
            name, mask = f"add_{matrix.type}", "Row" if operation == "reduce-rows" else "Column"
            self._functions[name] = f"{type} {name}(const in {type} a, const in {type} b) {{ return a + b; }}"
            self._lines.append(f"coopMatReduceNV({result}, {x}, gl_CooperativeMatrixReduce{mask}NV, {name});")
        return result

    def _load(self, load: tree.Load) -> str:
        matrix, size = load.matrix, _extent(load.matrix, load.access)[2]
        buffer = f"input_{matrix.type}"
        start = self._extend(buffer, _data(load, size * self._instances))
        variable = self._declare(matrix)
        if load.access.place == "shared":
            self._copy(matrix.type, buffer, start, size, inward=True)
        self._lines.append(f"coopMatLoad({variable}, {self._operands(matrix, load.access, buffer, start)});")
        if load.access.place == "shared":
            self._lines.append("barrier();")
        return variable

    def _store(self, variable: str, matrix: MatrixType, access: tree.Access, buffer: str) -> None:
        size = _extent(matrix, access)[2]
        self._extend(
            buffer, np.full(size * self._instances * matrix.type.size, _GUARD, np.uint8).view(matrix.type.dtype)
        )
        if access.place == "shared":
            self._copy(matrix.type, buffer, 0, size, inward=True)
        self._lines.append(f"coopMatStore({variable}, {self._operands(matrix, access, buffer, 0)});")
        if access.place == "shared":
            self._lines.append("barrier();")
            self._copy(matrix.type, buffer, 0, size, inward=False)

    def _extend(self, buffer: str, data: Array) -> int:
        self._buffers[buffer].append(data)
        return sum(map(len, self._buffers[buffer][:-1]))

    def _copy(self, type: ElementType, buffer: str, start: int, size: int, *, inward: bool) -> None:
        """Copies between the workgroup's part of a buffer and shared memory."""
        count, width = size * self._program.subgroups, self._program.lanes * self._program.subgroups
        self._staged[type] = max(self._staged[type], count)
        self._views[buffer] = buffer, type.glsl_name
        ends = [f"staged_{type}[i]", f"{buffer}[{start} + gl_WorkGroupID.x * {count} + i]"]
        to, source = ends if inward else ends[::-1]
        self._lines.append(f"for (uint i = gl_LocalInvocationIndex; i < {count}; i += {width}) {to} = {source};")
        self._lines.append("barrier();")

    def _operands(self, matrix: MatrixType, access: tree.Access, buffer: str, start: int) -> str:
        offset, stride, size = _extent(matrix, access)
        layout = f"gl_CooperativeMatrixLayout{'Column' if access.column_major else 'Row'}Major"
        if access.place == "shared":
            return f"staged_{matrix.type}, {offset} + gl_SubgroupID * {size}, {stride}, {layout}"
        type, pointee_size = _POINTEES.get(access.place, (matrix.type.glsl_name, matrix.type.size))
        name = buffer if access.place == "buffer" else f"{buffer}_{access.place}"
        self._views[name] = buffer, type
        first, stride, size = (each * matrix.type.size // pointee_size for each in (start + offset, stride, size))
        return f"{name}, {first} + instance * {size}, {stride}, {layout}"


def _glsl_type(matrix: MatrixType) -> str:
    use = _USES[matrix.use or "accumulator"]
    return f"coopmat<{matrix.type.glsl_name}, gl_ScopeSubgroup, {matrix.rows}, {matrix.columns}, {use}>"


def _extent(matrix: MatrixType, access: tree.Access) -> tuple[int, int, int]:
    """The tile's offset and stride, and the size of one subgroup's data, in elements."""
    step = alignment(matrix, access.column_major)
    lines, length = (matrix.columns, matrix.rows) if access.column_major else (matrix.rows, matrix.columns)
    stride = 0 if access.repeats_one_line else align(length, step) + access.padding * step
    return access.offset * step, stride, align(access.offset * step + (lines - 1) * stride + length, _ALIGNED)


def _data(load: tree.Load, count: int) -> Array:
    rng, type = np.random.default_rng(load.seed), load.matrix.type
    match load.values:
        case "small":
            return inputs.whole_numbers(rng, type, count, 3)
        case "ordinary":
            return inputs.ordinary_values(rng, type, count)
        case "finite":
            bits = inputs.any_bits(rng, type, count)
            return np.where(np.isfinite(as_f64(bits)), bits, np.ones_like(bits))
        case "special":
            return np.where(
                rng.random(count) < 0.05,
                rng.choice(inputs.edge_values(type), count),
                inputs.ordinary_values(rng, type, count),
            )
        case "divisors":
            return inputs.divisors(rng, type, count)
        case to:
            return rng.permutation(convertible(rng, type, to, count))
