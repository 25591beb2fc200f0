"""Operands by the names that the specification gives them."""

import pytest

from tracetool.errors import SpirvError
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction, encode_string

ALIGNED, AVAILABLE, TENSOR_VIEW = 0x2, 0x8, 0x1


def test_single_optional_and_repeated_operands():
    store = Instruction("OpStore", 0, 0, (7, 8))
    assert (store.pointer, store.object, store.memory_access) == (7, 8, None)
    chain = Instruction("OpAccessChain", 1, 2, (3, 4, 5))
    assert (chain.base, chain.indexes) == (3, (4, 5))
    assert Instruction("OpVectorExtractDynamic", 1, 2, (3, 4)).index_ == 4
    assert Instruction("OpConstant", 1, 2, (1, 2)).value == 0x2_0000_0001


def test_operands_after_those_of_varying_size():
    entry = Instruction("OpEntryPoint", 0, 0, (5, 9, *encode_string("a long name"), 11, 12))
    assert (entry.entry_point, entry.name, entry.interface) == (9, "a long name", (11, 12))
    words = (3, 4, 5, ALIGNED | AVAILABLE, 16, 20, TENSOR_VIEW, 30)
    store = Instruction("OpCooperativeMatrixStoreTensorNV", 0, 0, words)
    assert store.parameters("memory_access") == (16, 20)
    assert (store.tensor_addressing_operands, store.parameters("tensor_addressing_operands")) == (TENSOR_VIEW, (30,))


def test_a_wrong_name_and_a_missing_operand():
    with pytest.raises(AttributeError, match="OpLoad has no operand base, only: pointer memory_access"):
        _ = Instruction("OpLoad", 1, 2, (3,)).base
    with pytest.raises(SpirvError, match="lacks its operand tensor_addressing_operands"):
        _ = Instruction("OpCooperativeMatrixStoreTensorNV", 0, 0, (3, 4, 5, ALIGNED, 16)).tensor_addressing_operands


def test_every_operand_has_a_name_of_its_own():
    for opcode in grammar.BY_NAME.values():
        assert len(grammar.named_operands(opcode.name)) == len(opcode.operands.split()), opcode.name
