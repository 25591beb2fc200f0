"""A trivial dispatch of our own, which tells a driver that fails on a shader from one that fails when it is confined.

It is safe to run without confinement, which the dispatch that failed is not.
"""

import os

from tracetool.spirv.binary import Header, Instruction, encode, encode_string
from tracetool.spirv.grammar import value_of
from tracetool.trace.data import Zeros
from tracetool.trace.model import Buffer, Dispatch, Kernel, Memory, Shader


def control_dispatch() -> Dispatch:
    """Stores one word. It is a random one, so that no shader cache spares the driver's compiler its work."""
    void, signature, uint, block, block_pointer, uint_pointer = range(1, 7)
    buffer, zero, word, main, label, member, bound = range(7, 14)
    storage = value_of("StorageClass", "StorageBuffer")

    def instruction(op: str, *operands: int, type: int = 0, id: int = 0) -> Instruction:
        return Instruction(op, type, id, operands)

    instructions = [
        instruction("OpCapability", value_of("Capability", "Shader")),
        instruction("OpMemoryModel", value_of("AddressingModel", "Logical"), value_of("MemoryModel", "GLSL450")),
        instruction("OpEntryPoint", value_of("ExecutionModel", "GLCompute"), main, *encode_string("main")),
        instruction("OpExecutionMode", main, value_of("ExecutionMode", "LocalSize"), 1, 1, 1),
        instruction("OpDecorate", block, value_of("Decoration", "Block")),
        instruction("OpMemberDecorate", block, 0, value_of("Decoration", "Offset"), 0),
        instruction("OpDecorate", buffer, value_of("Decoration", "DescriptorSet"), 0),
        instruction("OpDecorate", buffer, value_of("Decoration", "Binding"), 0),
        instruction("OpTypeVoid", id=void),
        instruction("OpTypeFunction", void, id=signature),
        instruction("OpTypeInt", 32, 0, id=uint),
        instruction("OpTypeStruct", uint, id=block),
        instruction("OpTypePointer", storage, block, id=block_pointer),
        instruction("OpTypePointer", storage, uint, id=uint_pointer),
        instruction("OpVariable", storage, type=block_pointer, id=buffer),
        instruction("OpConstant", 0, type=uint, id=zero),
        instruction("OpConstant", int.from_bytes(os.urandom(4)), type=uint, id=word),
        instruction("OpFunction", 0, signature, type=void, id=main),
        instruction("OpLabel", id=label),
        instruction("OpAccessChain", buffer, zero, type=uint_pointer, id=member),
        instruction("OpStore", member, word),
        instruction("OpReturn"),
        instruction("OpFunctionEnd"),
    ]
    kernel = Kernel(Shader(encode(Header((1, 3), 0, bound), instructions)), "main")
    return Dispatch(kernel, (1, 1, 1), (Memory(Zeros(4)),), (Buffer(0, 0, 0, 0, 4),))
