"""Which store a load of a tape takes its value from: in a buffer, in shared memory or in a variable."""

from typing import Any

import numpy as np

from tracetool.reference import Access, Region, fragments_of
from tracetool.spirv import types
from tracetool.spirv.usage import CHAINS
from tracetool.workflows.explain import texels
from tracetool.workflows.explain.nodes import Node, Nodes, Outside, Source
from tracetool.workflows.explain.scalars import (
    Path,
    byte_of,
    leaf_at,
    scalar_at,
)


class Storage(Nodes):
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
        wanted = byte_of(type, _in_memory_order(type, node.path, accesses[0])) + node.byte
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

    def _texel(self, node: Node) -> Source | None:
        """The texel that a result is a copy of. Of several that are filtered, one that is not finite."""
        tape, taps = self.tape, []
        for access in tape.accesses[node.time]:
            offsets, active, inside = self._runs(access, node.time, node.lane)
            if active[0] and not inside[0]:
                return Outside("out of bounds", access.region.name)
            taps += [(access.region, int(offsets[0]))] if active[0] else []
        if tap := texels.copied(tape, node.time, node.path, taps):
            return self._from_region(tap[0], tap[0].start + tap[1], node.time)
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
                    if access.texel and access.kind == "write":
                        path = texels.written(access, run * access.size + within)
                        return Node(time, lane, path if isinstance(type, types.Vector) else (), type.alignment - 1)
                    path, rest = scalar_at(type, passed + run * access.size + within)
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


def _in_memory_order(type: types.Type, path: Path, access: Access, back: bool = False) -> Path:
    if not (isinstance(type, types.CooperativeMatrix) and access.matrix and access.matrix.column_major):
        return path
    across, down = (type.rows, type.columns) if back else (type.columns, type.rows)
    line, place = divmod(path[0], across)
    return (place * down + line,)
