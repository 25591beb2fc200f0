"""Where one scalar of a tape comes from: through operands, variables, shared memory and the elements of matrices."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from tracetool.elements import ElementType
from tracetool.reference import Access, Region, fragments_of
from tracetool.spirv import grammar, types
from tracetool.spirv.module import EXTENDED
from tracetool.spirv.usage import CHAINS, STORES
from tracetool.verdict.results import Number
from tracetool.workflows.explain.scalars import (
    Path,
    bits_of,
    element_of,
    leaf_at,
    leaves,
    number,
    part_of,
    scalar_paths,
)
from tracetool.workflows.explain.tape import Tape

_LOADS = ("OpLoad", "OpCooperativeMatrixLoadKHR", "OpCooperativeMatrixLoadTensorNV", "OpCooperativeVectorLoadNV")
_SAME = ("OpCopyObject", "OpCopyLogical", "OpCooperativeMatrixConvertNV", "OpReturnValue")
_MIXING: tuple[str, ...] = (
    "OpMatrixTimes",
    "OpVectorTimesMatrix",
    "OpCooperativeVectorMatrix",
    "OpOuterProduct",
    "OpTranspose",
)
_MIXING += ("Normalize", "Cross", "Reflect", "Refract", "FaceForward", "MatrixInverse")
_OTHER_LANE = {
    "OpGroupNonUniformShuffle": lambda lane, operand: operand,
    "OpGroupNonUniformBroadcast": lambda lane, operand: operand,
    "OpGroupNonUniformShuffleXor": lambda lane, operand: lane ^ operand,
    "OpGroupNonUniformShuffleUp": lambda lane, operand: lane - operand,
    "OpGroupNonUniformShuffleDown": lambda lane, operand: lane + operand,
}


class Node(NamedTuple):
    """One scalar of what an instruction gave, stored or returned."""

    time: int
    lane: int
    path: Path = ()
    byte: int = 0
    """The one that is followed where values are packed or unpacked."""


@dataclass(frozen=True)
class Outside:
    """A value that no instruction of the workgroup made."""

    kind: Literal["memory", "push constant", "constant", "unwritten", "out of bounds"]
    name: str = ""
    memory: int = 0
    byte: int = 0


Source = Node | Outside


class Sources(NamedTuple):
    found: list[tuple[int, Source]]
    """Each with the id of the operand that it is part of, or 0."""
    is_copy: bool


class Dataflow:
    def __init__(self, tape: Tape) -> None:
        self.tape, self._dependences = tape, tape.dependences

    def held(self, node: Node) -> tuple[Any, types.Type]:
        """The whole value that a node is part of, and its type."""
        tape, instruction = self.tape, self.tape.at(node.time)
        if instruction.id:
            return tape.results[node.time], tape.types.type(instruction.type)
        id = instruction.value if instruction.op in ("OpReturnValue", "OpAtomicStore") else instruction.object
        return tape.operand(id, node.time, node.lane), tape.types.type_of(id)

    def scalar(self, node: Node, plane: str = "data") -> tuple[Any, ElementType | None]:
        """The bits of one of its `Value`'s arrays, or None."""
        if not self.has_value(node.time):
            return None, None
        value, type = self.held(node)
        leaf, rest = leaf_at(type, node.path)
        array, element = getattr(part_of(value, node.path), plane, None), element_of(leaf)
        if array is None or element is None:
            return None, None
        own = self.tape.in_lane(bits_of(array), node.time, node.lane)
        if isinstance(leaf, types.CooperativeMatrix):
            own = np.broadcast_to(own, (leaf.rows, leaf.columns))[divmod(rest[0] if rest else 0, leaf.columns)]
        return own, element

    def has_value(self, time: int) -> bool:
        instruction = self.tape.at(time)
        return bool(instruction.id) or instruction.op in STORES or instruction.op == "OpReturnValue"

    def number(self, node: Node, plane: str = "data") -> Number | None:
        bits, element = self.scalar(node, plane)
        return number(bits, element) if element else None

    def constant(self, id: int, user: Node) -> Number | None:
        """The part of a constant operand that belongs to a scalar of the result."""
        value, type = self.tape.operand(id, user.time, user.lane), self.tape.types.type_of(id)
        path = user.path if user.path in scalar_paths(type) else ()
        part, element = part_of(value, path), element_of(leaf_at(type, path)[0])
        return number(bits_of(part.data).flat[0], element) if element and hasattr(part, "data") else None

    def name(self, time: int) -> str:
        instruction = self.tape.at(time)
        return self.tape.module.extended_name(instruction)[1] if instruction.op in EXTENDED else instruction.op

    def operand(self, id: int, user: Node, path: Path | None = None, lane: int | None = None) -> Source:
        tape, lane = self.tape, user.lane if lane is None else lane
        path = user.path if path is None else path
        id, made = tape.definition(id, user.time, lane)
        if made is not None:
            return Node(made, lane, path, user.byte)
        if id in self._dependences.parameters:
            return self._element_argument(id, user._replace(lane=lane))
        return Outside("unwritten", "an OpUndef") if tape.module.definition(id).op == "OpUndef" else Outside("constant")

    def _element_argument(self, parameter: int, user: Node) -> Source:
        tape, (function, which) = self.tape, self._dependences.parameters[parameter]
        call = tape.first_after(self._dependences.users[function], user.time)
        if call is None or tape.at(call).op != "OpCooperativeMatrixPerElementOpNV" or which < 2:
            return Outside("constant")
        matrix, _, *further = tape.at(call).operands
        id, type = (matrix, *further)[which - 2], tape.types.type(tape.at(call).type)
        assert isinstance(type, types.CooperativeMatrix)
        owner, element = divmod(user.lane, type.rows * type.columns)
        path = (element,) if isinstance(tape.types.type_of(id), types.CooperativeMatrix) else user.path
        return self.operand(id, Node(call, owner * tape.holders(type), path, user.byte))

    def sources(self, node: Node) -> Sources:
        copied = self._copied(node)
        return Sources([(0, copied)], True) if copied else Sources(list(self.operands(node)), False)

    def _copied(self, node: Node) -> Source | None:
        tape, each, path = self.tape, self.tape.at(node.time), node.path
        op = each.op
        if op in STORES:
            return self.operand(each.value if op == "OpAtomicStore" else each.object, node)
        if op in _SAME:
            return self.operand(each.operands[0], node)
        if callees := self._dependences.callees(tape.positions[node.time]):
            return None if "Reduce" in op else self._returned(node, callees[0])
        if op in _LOADS:
            return self._loaded(node)
        if op == "OpVariable":
            return Outside("constant") if each.initializer else Outside("unwritten", self._variable_name(each.id))
        if op == "OpPhi":
            label = self._dependences.block_of[tape.positions[node.time]]
            branch = tape.last(tape.predecessors[label], node.time, node.lane)
            assert branch is not None
            incoming = dict(zip(each.operands[1::2], each.operands[::2], strict=True))
            return self.operand(
                incoming[self._dependences.block_of[tape.positions[branch]]], node._replace(time=branch)
            )
        if op == "OpSelect":
            condition = part_of(tape.operand(each.condition, node.time, node.lane), path)
            return self.operand(
                each.object_1 if tape.in_lane(condition.data, node.time, node.lane) else each.object_2, node
            )
        if op in _OTHER_LANE:
            first, own = node.lane - node.lane % tape.batch.subgroup_size, node.lane % tape.batch.subgroup_size
            other = _OTHER_LANE[op](own, tape.integer(each.operands[2], node.time, node.lane) or 0)
            is_there = 0 <= other < tape.batch.subgroup_size and tape.is_active(node.time, first + other)
            return self.operand(each.value, node, lane=first + other) if is_there else None
        return self._rearranged(node)

    def _rearranged(self, node: Node) -> Source | None:
        tape, each, path = self.tape, self.tape.at(node.time), node.path
        op, type = each.op, tape.types.type(each.type) if each.type else None
        if op in ("OpCompositeExtract", "OpVectorExtractDynamic"):
            indexes = each.indexes if op == "OpCompositeExtract" else (tape.integer(each.index_, *node[:2]) or 0,)
            whole = each.operands[0]
            return self.operand(whole, node, self._by_element(tape.types.type_of(whole), indexes, node.lane) + path)
        if op == "OpCompositeInsert" and type:
            lane = self._holder(type, path, node.lane)
            place = self._by_element(type, each.indexes, lane)
            if path[: len(place)] == place:
                return self.operand(each.object, node, path[len(place) :], lane)
            return self.operand(each.composite, node)
        if op == "OpCompositeConstruct" and isinstance(type, types.CooperativeMatrix):
            return self.operand(each.operands[0], node, (), self._holder(type, path, node.lane))
        if op == "OpCompositeConstruct" and path and not isinstance(type, types.Vector | types.CooperativeVector):
            return self.operand(each.operands[path[0]], node, path[1:])
        if op in ("OpCompositeConstruct", "OpVectorShuffle") and path:
            ids = each.operands if op == "OpCompositeConstruct" else each.operands[:2]
            parts = [(id, part) for id in ids for part in scalar_paths(tape.types.type_of(id))]
            chosen = path[0] if op == "OpCompositeConstruct" else each.components[path[0]]
            return self.operand(parts[chosen][0], node, parts[chosen][1]) if chosen < len(parts) else None
        if op == "OpCooperativeMatrixTransposeNV" and isinstance(type, types.CooperativeMatrix):
            row, column = divmod(path[0], type.columns)
            return self.operand(each.operands[0], node, (column * type.rows + row,))
        if op == "OpBitcast" and type and element_of(leaf_at(type, path)[0]):
            place, byte = _scalar_at(tape.types.type_of(each.operand), _byte_of(type, path) + node.byte)
            return self.operand(each.operand, node._replace(byte=byte), place)
        return None

    def _returned(self, node: Node, function: int) -> Source | None:
        tape, lane, path = self.tape, node.lane, node.path
        if tape.at(node.time).op != "OpFunctionCall":
            type = tape.types.type(tape.at(node.time).type)
            assert isinstance(type, types.CooperativeMatrix)
            lane, path = lane // tape.holders(type) * type.rows * type.columns + path[0], ()
        time = tape.last(self._dependences.returns[function], node.time, lane)
        return None if time is None or tape.caller(time) != node.time else Node(time, lane, path, node.byte)

    def operands(self, node: Node) -> Iterator[tuple[int, Source]]:
        """The scalars that a computing instruction combines."""
        tape, each = self.tape, self.tape.at(node.time)
        result = tape.types.type(each.type) if each.type else None
        for number_, id in enumerate(self.value_operands(node.time)):
            type = tape.types.type_of(id)
            lanes, paths = [node.lane], list(scalar_paths(type))
            if (each.op == "OpCooperativeMatrixMulAddKHR" and number_ < 2) or "MatrixReduce" in each.op:
                assert isinstance(type, types.CooperativeMatrix) and isinstance(result, types.CooperativeMatrix)
                modes = [("Row", "Column")[number_]]
                if "Reduce" in each.op:
                    modes = grammar.flags_of("CooperativeMatrixReduce", each.operands[1])
                paths = _combined(type, *divmod(node.path[0], result.columns), modes)
            elif len(paths) > 1 and node.path in paths and not self.name(node.time).startswith(_MIXING):
                paths = [node.path]
            if each.op.startswith("OpGroupNonUniform"):
                first = node.lane - node.lane % tape.batch.subgroup_size
                lanes = [
                    one for one in range(first, first + tape.batch.subgroup_size) if tape.is_active(node.time, one)
                ]
            yield from ((id, self.operand(id, node, path, lane)) for lane in lanes for path in paths)

    def value_operands(self, time: int) -> list[int]:
        """Without scopes, functions, labels and types."""
        module, each = self.tape.module, self.tape.at(time)
        pairs = zip(each.operands, module.operand_kinds(each), strict=True)
        definitions = (module.definition(word) for word, kind in pairs if kind == "IdRef")
        return [one.id for one in definitions if one.type and one.op != "OpFunction"]

    def _by_element(self, type: types.Type, indexes: Path, lane: int) -> Path:
        """A path into a matrix names an element of the lane's fragment, and here one of the whole."""
        leaf, rest = leaf_at(type, indexes)
        if not (rest and isinstance(leaf, types.CooperativeMatrix)):
            return tuple(indexes)
        elements = fragments_of(self.tape.settings.layout, leaf, self.tape.holders(leaf)).elements
        return (*indexes[:-1], int(elements[lane % len(elements), min(rest[0], elements.shape[1] - 1)]))

    def _holder(self, type: types.Type, path: Path, lane: int) -> int:
        leaf, rest = leaf_at(type, path)
        if not (rest and isinstance(leaf, types.CooperativeMatrix)):
            return lane
        holders = self.tape.holders(leaf)
        return lane - lane % holders + int(fragments_of(self.tape.settings.layout, leaf, holders).holders.flat[rest[0]])

    def _loaded(self, node: Node) -> Source | None:
        tape = self.tape
        if node.time not in tape.accesses:
            return self._from_variable(node)
        type, accesses = self.held(node)[1], tape.accesses[node.time]
        wanted = _byte_of(type, _in_memory_order(type, node.path, accesses[0])) + node.byte
        for access in accesses:
            offsets, active, inside = self._runs(access, node.time, node.lane)
            if len(accesses) > 1 and not active.any():
                continue  # Other lanes' pointers lead to another buffer.
            run, within = divmod(wanted, access.size)
            if run >= offsets.size:
                wanted -= offsets.size * access.size
            elif not active[run]:
                return None
            elif not inside[run]:
                return Outside("out of bounds", access.region.name)
            else:
                return self._from_region(access.region, access.region.start + int(offsets[run]) + within, node.time)
        return None

    def _runs(self, access: Access, time: int, lane: int) -> list[Any]:
        arrays = np.broadcast_arrays(access.offsets, access.active, access.inside)
        if time in self.tape.element_shapes:
            lanes = int(np.prod(self.tape.shape(time)))
            runs = arrays[0].shape[-1] * self.tape.matrices(access) // lanes
            whole = (
                np.broadcast_to(each[0, 0, 0, :, 0], (self.tape.matrices(access), each.shape[-1])) for each in arrays
            )
            return [each.reshape(lanes, runs)[lane] for each in whole]
        return [self.tape.in_lane(each, time, lane) for each in arrays]

    def _from_region(self, region: Region, byte: int, time: int) -> Source:
        if region.storage == "PushConstant":
            return Outside("push constant", f"byte {byte} of the push constants")
        if stored := self.store_to(region.memory, region.variable, byte, time):
            return stored
        if region.memory is None:
            return Outside("unwritten", f"byte {byte} of {region.name}")
        return Outside("memory", region.name, region.memory, byte)

    def store_to(self, memory: int | None, variable: int, byte: int, before: int) -> Node | None:
        """The latest store to a byte of a memory, or of a variable in shared memory."""
        tape = self.tape
        for time in tape.before(tape.storers.get((memory, variable if memory is None else 0), ()), before):
            passed = 0
            for access in tape.accesses.get(time, ()):
                if access.kind == "read":
                    continue
                ahead = byte - access.region.start - access.offsets
                hits = (ahead >= 0) & (ahead < access.size) & access.active & access.inside
                if access.region.memory == memory and time not in tape.element_shapes and hits.any():
                    lane, run = np.argwhere(tape.by_lane(hits))[-1].tolist()
                    if not self.has_value(time):
                        return Node(time, lane)
                    type = self.held(Node(time, lane))[1]
                    within = int(tape.in_lane(np.broadcast_to(ahead, hits.shape), time, lane)[run])
                    path, rest = _scalar_at(type, passed + run * access.size + within)
                    return Node(time, lane, _in_memory_order(type, path, access, back=True), rest)
                passed += access.offsets.shape[-1] * access.size
        return None

    def _from_variable(self, node: Node) -> Source | None:
        tape = self.tape
        place = self._place(tape.at(node.time).operands[0], node.time, node.lane)
        if place is None or (node.time in tape.element_shapes and place[0] not in self._dependences.position_of):
            return None
        variable, type = place[0], tape.types.variable_type(place[0])
        if type is None or tape.module.decoration("BuiltIn", variable) is not None:
            return None
        path = self._by_element(type, place[1], node.lane) + node.path
        lane = self._holder(type, path, node.lane)
        created = self._dependences.definitions(variable)
        for time in tape.before([*self._dependences.writers([variable]), *created], node.time):
            if not tape.is_active(time, lane):
                continue
            if tape.at(time).op != "OpStore":
                return Node(time, lane, byte=node.byte)
            target = self._place(tape.at(time).pointer, time, lane)
            if target is None:
                return None
            stored = self._by_element(type, target[1], lane)
            if target[0] == variable and path[: len(stored)] == stored:
                return Node(time, lane, path[len(stored) :], node.byte)
        has_initializer = tape.module.definition(variable).initializer
        return Outside("constant") if has_initializer else Outside("unwritten", self._variable_name(variable))

    def _place(self, pointer: int, time: int, lane: int) -> tuple[int, Path] | None:
        """The variable and the indexes that a pointer stands for."""
        tape = self.tape
        pointer, made = tape.definition(pointer, time, lane)
        definition = tape.module.definition(pointer)
        if definition.op == "OpVariable":
            return pointer, ()
        if made is None or definition.op not in CHAINS or "Ptr" in definition.op:
            return None
        base = self._place(definition.base, made, lane)
        return base and (base[0], (*base[1], *(tape.integer(id, made, lane) or 0 for id in definition.indexes)))

    def _variable_name(self, id: int) -> str:
        return f"`{name}`" if (name := self.tape.module.name(id)) else f"the variable %{id}"

    def maker(self, source: Source) -> Node | None:
        """The instruction that computed a value, or loaded it from outside the workgroup."""
        last = None
        while isinstance(source, Node):
            last, (found, is_copy) = source, self.sources(source)
            if not is_copy:
                break
            source = found[0][1]
        return last


def _byte_of(type: types.Type, path: Path) -> int:
    """Where a scalar lies if all lie side by side."""
    passed = 0
    for own, leaf in leaves(type):
        if own == path[: len(own)]:
            return passed + (path[-1] * leaf.item.size if isinstance(leaf, types.CooperativeMatrix) else 0)
        passed += leaf.size
    return 0


def _scalar_at(type: types.Type, byte: int) -> tuple[Path, int]:
    """The reverse of `_byte_of`, with the byte in that scalar."""
    for path, leaf in leaves(type):
        if byte < leaf.size and isinstance(leaf, types.CooperativeMatrix):
            return (*path, byte // leaf.item.size), byte % leaf.item.size
        if byte < leaf.size:
            return path, byte
        byte -= leaf.size
    return (), 0


def _in_memory_order(type: types.Type, path: Path, access: Access, back: bool = False) -> Path:
    if not (isinstance(type, types.CooperativeMatrix) and access.matrix and access.matrix.column_major):
        return path
    across, down = (type.rows, type.columns) if back else (type.columns, type.rows)
    line, place = divmod(path[0], across)
    return (place * down + line,)


def _combined(matrix: types.CooperativeMatrix, row: int, column: int, modes: list[str]) -> list[Path]:
    """The elements that go into one of a product or a reduction."""
    rows = range(matrix.rows) if "Column" in modes else range(row, row + 1)
    columns = range(matrix.columns) if "Row" in modes else range(column, column + 1)
    if "2x2" in modes:
        rows, columns = range(2 * row, 2 * row + 2), range(2 * column, 2 * column + 2)
    return [(each * matrix.columns + other,) for each in rows for other in columns]
