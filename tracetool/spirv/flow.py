"""Backward data flow: finds the operands or inputs that an integer or a pointer comes from, one step at a time."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tracetool.lazy_dataclass import dataclass
from tracetool.spirv import types
from tracetool.spirv.binary import Instruction, number_of
from tracetool.spirv.module import EXTENDED, VARIABLES
from tracetool.spirv.places import Offsets, Path, Places, walk
from tracetool.spirv.reflect import binding_of
from tracetool.spirv.specialize import Specialized
from tracetool.spirv.usage import CHAINS, Usage, storage_of

LOW, HIGH = 0, 1
_LOCAL_STORAGE = ("Function", "Private", "Workgroup")
_SCALINGS = {"OpIMul", "OpUDiv", "OpSDiv", "OpSNegate", "OpNot", "OpBitwiseXor", "OpShiftLeftLogical"}
_SCALINGS |= {"OpShiftRightLogical", "OpShiftRightArithmetic"}


class Value(NamedTuple):
    """A scalar within a result, or within what a pointer points to."""

    id: int
    path: Path = ()
    word: int | None = None
    """LOW or HIGH for one 32-bit word of it, None for all 64 bits. A 32-bit scalar has only LOW."""
    pointee: bool = False


@dataclass(frozen=True)
class Input:
    """Bytes that the shader is given."""

    space: Literal["push constants", "specialization", "binding", "pointee", "literal"]
    name: tuple[int | None, ...]
    """The constant's id and default; the set, binding and array element; the pointer's id; or the literal's value."""
    offsets: Offsets

    def moved(self, distance: int) -> "Input":
        return Input(self.space, self.name, self.offsets.then(Offsets(distance)))


@dataclass(frozen=True)
class Moved:
    """Another value plus `offset`, plus any multiple of `stride`."""

    value: Value
    offset: int = 0
    stride: int = 0


@dataclass(frozen=True)
class Sum:
    """One of the terms is the address, and the other an offset or a mask."""

    terms: tuple[Moved, ...]


@dataclass(frozen=True)
class Joined:
    low: Value
    high: Value


@dataclass(frozen=True)
class Computed:
    """A number that does not move with an address. That is a fault if one of `operands` is an address."""

    instruction: Instruction
    operands: tuple[Value, ...] = ()


Origin = Input | Moved | Sum | Joined | Computed


class Flow:
    def __init__(self, specialized: Specialized, usage: Usage) -> None:
        self.specialized = specialized
        self.module = specialized.module
        self.places = Places(specialized, usage)
        self._stores: dict[int, list[tuple[Path, Value]]] = defaultdict(list)
        self._lost: set[str] = set()
        """Storage classes with a store that could not be followed."""
        self._forwarded: dict[int, int] = {}
        self.exported: list[Value] = []
        """What is stored where it outlives the dispatch."""
        for each in self.module.declared("OpVariable"):
            self._note_initializer(each)
        for function in usage.functions:
            self._note_stores(function.body)

    def _note_initializer(self, variable: Instruction) -> None:
        if variable.initializer:
            self._stores[variable.id].append(((), Value(variable.initializer)))

    def _note_stores(self, body: tuple[Instruction, ...]) -> None:
        # Within a block, a variable holds what was stored last. That keeps `a = offset; a += base` apart.
        latest: dict[int, int] = {}
        for each in body:
            op = each.op
            if op == "OpLoad" and each.pointer in latest:
                self._forwarded[each.id] = latest[each.pointer]
            elif op == "OpVariable":
                self._note_initializer(each)
            elif op in ("OpLabel", "OpFunctionCall"):
                latest.clear()
            elif op in ("OpStore", "OpCopyMemory"):
                target, source, *_ = each.operands
                storage, value = self.places.pointer_type(target).storage, Value(source, pointee=op != "OpStore")
                if storage not in _LOCAL_STORAGE:
                    self.exported.append(value)
                    continue
                if op == "OpStore" and storage == "Function" and self.module.definition(target).op in VARIABLES:
                    latest[target] = source
                else:
                    latest.clear()
                targets = self.places.variables(target)
                if targets is None:
                    self._lost.add(storage)
                for variable, path in targets or ():
                    self._stores[variable].append((path, value))

    def origins(self, value: Value) -> list[Origin]:
        """Where a value may come from, one instruction back."""
        definition = self.module.definition(value.id)
        self.places.spend(1 + len(value.path) + len(definition.operands) // 8)
        if value.pointee:
            return list(self._loaded(value))
        if value.id in self._forwarded:
            return [Moved(value._replace(id=self._forwarded[value.id]))]
        if definition.op in ("OpLoad", "OpAtomicLoad"):
            return [Moved(value._replace(id=definition.pointer, pointee=True))]
        if (copied := self.places.copied_from(definition)) is not None:
            self.places.spend(len(copied))
            return [Moved(value._replace(id=each)) for each in copied]
        if definition.op in ("OpUndef", "OpConstantNull", "OpConstant", "OpSpecConstant"):
            return [self._constant(definition).moved(4 * (value.word or 0))]
        if definition.op == "OpSpecConstantOp":
            definition = self.module.inner_operation(definition)
        parts = self._parts(definition, value)
        return self._calculated(definition, value) if parts is None else [Moved(each) for each in parts]

    def type_of(self, value: Value) -> types.Type:
        if value.pointee:
            return self.specialized.type(self.places.pointer_type(value.id).pointee)
        return self.specialized.type_of(value.id)

    def _constant(self, definition: Instruction) -> Input:
        default = number_of(definition.operands or (0,))
        id = self.module.decoration("SpecId", definition.id) if definition.op == "OpSpecConstant" else None
        if id is None:
            return Input("literal", (default,), Offsets())
        return Input("specialization", (id, default), Offsets())

    def _loaded(self, value: Value) -> Iterator[Origin]:
        definition, pointer = self.module.definition(value.id), self.places.pointer_type(value.id)
        word = Offsets(4 * (value.word or 0))
        if pointer.storage == types.PHYSICAL and pointer.pointee:
            offsets = walk(self.type_of(value), value.path)[0].then(word)
            while definition.op in CHAINS and not CHAINS[definition.op][1]:
                self.places.spend(1 + len(offsets.steps))
                base, added = self.places.chain(definition)
                definition, offsets = self.module.definition(base), added.then(offsets)
            yield Input("pointee", (definition.id,), offsets)
            return
        targets = self.places.variables(value.id) if pointer.pointee else None
        if targets is None or pointer.storage in self._lost:
            yield Computed(definition)
        for variable, start in targets or ():
            path, storage = start + value.path, storage_of(self.module.definition(variable))
            type = self.specialized.variable_type(variable)
            if type and storage == "PushConstant":
                yield Input("push constants", (), walk(type, path)[0].then(word))
            elif type and storage in ("StorageBuffer", "Uniform"):
                element: int | None = 0
                if isinstance(type, types.Sequential) and path:
                    element, type, path = path[0], type.item, path[1:]
                yield Input("binding", (*binding_of(self.module, variable), element), walk(type, path)[0].then(word))
            else:
                self.places.spend(len(self._stores[variable]))
                stored: list[Origin] = [
                    Moved(source._replace(path=path[len(target) :], word=value.word))
                    for target, source in self._stores[variable]
                    if _may_agree(target, path)
                ]
                yield from stored or [Computed(self.module.definition(variable))]

    def _parts(self, definition: Instruction, value: Value) -> list[Value] | None:
        """The scalars that a composite instruction puts at this path."""
        op, path = definition.op, value.path

        def at(id: int, *path: int | None) -> Value:
            return Value(id, path, value.word)

        if op == "OpCompositeExtract":
            return [at(definition.composite, *definition.indexes, *path)]
        if op == "OpVectorExtractDynamic":
            return [at(definition.vector, self.places.number(definition.index_))]
        if op == "OpVectorInsertDynamic":
            return [at(definition.vector, *path), at(definition.component)]
        if op == "OpCompositeInsert":
            indexes = definition.indexes
            inserted = [at(definition.object, *path[len(indexes) :])] if _may_agree(indexes, path) else []
            return inserted if path[: len(indexes)] == indexes else [*inserted, at(definition.composite, *path)]
        if op.endswith("ReplicateEXT"):
            return [at(definition.value, *path[1:])]
        if op == "OpVectorShuffle":
            both = [*self._components(definition.vector_1, value), *self._components(definition.vector_2, value)]
            items = [both[index] if index < len(both) else at(definition.id, *path) for index in definition.components]
        elif op in ("OpCompositeConstruct", "OpConstantComposite", "OpSpecConstantComposite"):
            if isinstance(self.type_of(value), types.Vector):
                items = [each for id in definition.constituents for each in self._components(id, value)]
            else:
                items = [at(id, *path[1:]) for id in definition.constituents]
        else:
            return None
        return [each for index, each in enumerate(items) if _may_agree((index,), path)]

    def _components(self, id: int, like: Value) -> list[Value]:
        type = self.specialized.type_of(id)
        paths: list[Path] = [(index,) for index in range(type.length)] if isinstance(type, types.Vector) else [()]
        return [Value(id, path, like.word) for path in paths]

    def _calculated(self, definition: Instruction, value: Value) -> list[Origin]:
        op, _, _, words = definition
        if op in CHAINS:
            base, offsets = self.places.chain(definition)
            return [Moved(value._replace(id=base), offsets.start, math.gcd(*(stride for stride, _ in offsets.steps)))]
        if op == "OpBitcast":
            return self._reinterpreted(definition, value)
        if op in ("OpConvertUToPtr", "OpConvertPtrToU", "OpUConvert", "OpSConvert"):
            source, *_ = words
            width = self._width(source)
            if width == 8 or (width == 4 and value.word == LOW):
                return [Moved(value._replace(id=source))]
        if op == "OpIAddCarry" and value.path[:1] == (0,):
            return [self._sum(definition, value._replace(path=value.path[1:]))]
        if op in ("OpIAdd", "OpBitwiseOr"):
            return [self._joined(definition, value) or self._sum(definition, value)]
        if op == "OpISub":
            offset, stride = self._amount(definition.operand_2)
            return [Sum((Moved(value._replace(id=definition.operand_1), -offset, stride),))]
        if op == "OpBitwiseAnd":
            # A mask that keeps the upper bits aligns an address. One that keeps the lower bits yields a remainder.
            for kept, mask in _both_orders(definition):
                if (number := self.places.number(mask)) is not None:
                    if number < 0 or (value.word == LOW and number == 0xFFFFFFFF):
                        return [Moved(value._replace(id=kept), 0, 1)]
                    return [Computed(definition)]
            return [Sum(tuple(Moved(value._replace(id=id), 0, 1) for id in words))]
        if op == "OpShiftRightLogical" and value.word == LOW and self.places.number(definition.shift) == 32:
            return [Moved(Value(definition.base, value.path, HIGH))]
        if op in EXTENDED and self.module.extended_name(definition)[1] in ("UMin", "UMax", "UClamp"):
            return [Moved(value._replace(id=id)) for id in definition.arguments]
        scaled = words if op in _SCALINGS and value.word is None else ()
        return [Computed(definition, tuple(value._replace(id=id) for id in scaled if self._width(id) == 8))]

    def _width(self, id: int) -> int:
        type = self.specialized.type_of(id)
        return type.item.size if isinstance(type, types.Vector) else type.size

    def _reinterpreted(self, definition: Instruction, value: Value) -> list[Origin]:
        source = definition.operand
        widths, index = (self._width(source), self._width(definition.id)), value.path[0] if value.path else 0
        if widths[0] == widths[1]:
            return [Moved(value._replace(id=source))]
        if widths == (4, 8) and index is not None:
            words = [Value(source, (2 * index + word,), LOW) for word in (LOW, HIGH)]
            return [Joined(*words) if value.word is None else Moved(words[value.word])]
        if widths == (8, 4) and index is not None:
            is_vector = isinstance(self.specialized.type_of(source), types.Vector)
            return [Moved(Value(source, (index // 2,) if is_vector else (), index % 2))]
        return [Computed(definition)]

    def _joined(self, definition: Instruction, value: Value) -> Origin | None:
        """Recognises `high << 32 | low`."""
        for high, low in _both_orders(definition):
            shift = self.module.definition(high)
            shift = self.module.inner_operation(shift) if shift.op == "OpSpecConstantOp" else shift
            if shift.op == "OpShiftLeftLogical" and self.places.number(shift.shift) == 32:
                words = [Value(id, value.path, LOW) for id in (low, shift.base)]
                return Joined(*words) if value.word is None else Moved(words[value.word])
        return None

    def _sum(self, definition: Instruction, value: Value) -> Sum:
        pairs = _both_orders(definition)
        return Sum(tuple(Moved(value._replace(id=term), *self._amount(other)) for term, other in pairs))

    def _amount(self, id: int) -> tuple[int, int]:
        """What is known of an addend: its value, or else a number that it is a multiple of."""
        if (number := self.places.number(id)) is not None:
            return number, 0
        made = self.module.definition(id)
        if made.op in ("OpUConvert", "OpSConvert"):
            made = self.module.definition(made.unsigned_value if made.op == "OpUConvert" else made.signed_value)
        if made.op == "OpIMul":
            return 0, abs(self.places.number(made.operand_1) or self.places.number(made.operand_2) or 1)
        if made.op == "OpShiftLeftLogical":
            return 0, 1 << (self.places.number(made.shift) or 0) % 64
        return 0, 1


def _both_orders(operation: Instruction) -> list[tuple[int, int]]:
    return [(operation.operand_1, operation.operand_2), (operation.operand_2, operation.operand_1)]


def _may_agree(first: Path, second: Path) -> bool:
    """Whether one path may lie within the other."""
    return all(a is None or b is None or a == b for a, b in zip(first, second, strict=False))
