"""Scalars at any byte offset of a variable, through further variables that are arrays of the type that is wanted."""

from tracetool.devices.lowering.rewriter import U32, Rewriter, cannot_lower, unsigned
from tracetool.elements import ElementType
from tracetool.spirv import types
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import VARIABLES
from tracetool.spirv.reflect import DESCRIPTOR_STORAGE, binding_of
from tracetool.spirv.specialize import held_type
from tracetool.spirv.usage import storage_of

READ_ONLY = ("Uniform", "PushConstant")
_UNIFORM_SIZE = 1 << 16


class Views:
    """A *root* is the id of a variable of the original module, and `element` the index in an array of descriptors."""

    def __init__(self, code: Rewriter) -> None:
        self.code = code
        self._views: dict[tuple[int, ElementType], int] = {}

    def storage(self, root: int) -> str:
        return storage_of(self.code.source.definition(root))

    def descriptors(self, root: int) -> types.Sequential | None:
        """The type of a variable that is an array of buffers."""
        held = self.code.values.variable_type(root)
        return held if isinstance(held, types.Sequential) and self.storage(root) != "Workgroup" else None

    def block(self, root: int, element: int, scalar: ElementType) -> int:
        """A pointer to the block that holds the view."""
        code, storage = self.code, self.storage(root)
        key = (0 if storage == "Workgroup" else root, scalar)
        if key not in self._views:
            self._views[key] = self._declare(root, scalar)
        if not self.descriptors(root):
            return self._views[key]
        pointer = code.emit(
            "OpAccessChain", code.pointer_type(storage, self._block_type(root, scalar)), self._views[key], element
        )
        return self._marked(pointer, storage)

    def pointer(self, root: int, element: int, offset: int, scalar: ElementType) -> int:
        code, storage = self.code, self.storage(root)
        indexes = [code.with_constant("OpUDiv", offset, scalar.size)]
        if storage == "Uniform":
            indexes = [code.with_constant(op, indexes[0], 4) for op in ("OpUDiv", "OpUMod")]
        type, block = code.pointer_type(storage, code.scalar_type(scalar)), self.block(root, element, scalar)
        pointer = code.emit("OpAccessChain", type, block, code.constant(0), *indexes)
        return self._marked(pointer, storage) if self.descriptors(root) else pointer

    def load(self, root: int, element: int, offset: int, scalar: ElementType, access: list[int]) -> int:
        code, bits = self.code, unsigned(scalar.bits)
        if self.storage(root) not in READ_ONLY:
            pointer = self.pointer(root, element, offset, bits)
            return code.bitcast(code.emit("OpLoad", code.number_type(bits), pointer, *access), bits, scalar)
        # There is only one block of push constants, so all types come from its words.
        offsets = (code.with_constant("OpIAdd", offset, start) for start in range(0, scalar.size, 4))
        words = [code.emit("OpLoad", code.u32, self.pointer(root, element, each, U32), *access) for each in offsets]
        if len(words) == 2:
            both = code.emit("OpCompositeConstruct", code.vector_type(code.u32, 2), *words)
            return code.emit("OpBitcast", code.number_type(scalar), both)
        shift = code.with_constant("OpIMul", code.with_constant("OpUMod", offset, 4), 8)
        return code.resize(code.emit("OpShiftRightLogical", code.u32, words[0], shift), U32, scalar)

    def store(self, root: int, element: int, offset: int, scalar: ElementType, value: int, access: list[int]) -> None:
        bits = unsigned(scalar.bits)
        pointer = self.pointer(root, element, offset, bits)
        self.code.emit("OpStore", 0, pointer, self.code.bitcast(value, scalar, bits), *access)

    def _marked(self, pointer: int, storage: str) -> int:
        if f"{storage.removesuffix('Buffer')}BufferArrayNonUniformIndexing" in self.code.source.capabilities:
            self.code.decorate(pointer, "NonUniform")
        return pointer

    def _sharers(self, root: int) -> list[Instruction]:
        """The variables whose bytes a view of this one holds. Blocks of shared memory all start at the same byte."""
        source = self.code.source
        if self.storage(root) != "Workgroup":
            return [source.definition(root)]
        return [each for each in source.declared(*VARIABLES) if storage_of(each) == "Workgroup"]

    def _block_type(self, root: int, scalar: ElementType) -> int:
        code, storage = self.code, self.storage(root)
        if (-root, scalar) not in self._views:
            size = max(code.values.type(held_type(code.source, each)).size for each in self._sharers(root))
            item, stride = code.number_type(scalar), scalar.size
            if storage == "Uniform":
                item, stride, size = code.vector_type(item, 4), 16, _UNIFORM_SIZE
            length = 0 if storage == "StorageBuffer" else -(-size // stride)
            self._views[-root, scalar] = code.block_type(code.array_type(item, length, stride))
        return self._views[-root, scalar]

    def _declare(self, root: int, scalar: ElementType) -> int:
        code, source, storage = self.code, self.code.source, self.storage(root)
        descriptors, sharers = self.descriptors(root), self._sharers(root)
        blocks = [descriptors.item.id] if descriptors else [held_type(source, each) for each in sharers]
        if any("Block" not in source.decorations(each) for each in blocks):
            raise cannot_lower(source.definition(root), "is no Block, and its storage class has untyped pointers")
        if scalar.size < 4 and storage == "Workgroup":
            code.capability(f"WorkgroupMemoryExplicitLayout{scalar.bits}BitAccessKHR")
        elif storage == "StorageBuffer":
            code.stored_type(scalar)
        type = self._block_type(root, scalar)
        if descriptors:
            type = code.array_type(type, descriptors.length)
        zeros = [code.declare("OpConstantNull", type=type)] if any(each.initializer for each in sharers) else []
        slot = binding_of(source, root) if storage in DESCRIPTOR_STORAGE else None
        view = code.variable(storage, type, *zeros, slot=slot)
        if storage not in READ_ONLY:
            code.decorate(view, "Aliased")
        members = [(each, index) for each in blocks for index in range(len(source.definition(each).operands))]
        for name in ("Coherent", "Volatile"):
            if any(name in source.decorations(*each) for each in [(root, None), *members]):
                code.decorate(view, name)
        return view
