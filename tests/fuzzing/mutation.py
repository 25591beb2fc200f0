"""Changes to a SPIR-V module that keep its instructions whole."""

import random

from tracetool.errors import SpirvError
from tracetool.spirv import binary, grammar

_EDGES = (0, 1, 2, 3, 8, 16, 32, 64, 65536, 2**31, 2**32 - 1)


def mutated_module(code, seed):
    """None if `code` has no instructions to change."""
    rng = random.Random(seed)
    try:
        header, instructions = binary.decode(code)
        if not instructions:
            return None
        # An operation first, so that the rare ones get their turn.
        op = rng.choice(sorted({each.op for each in instructions}))
        at = rng.choice([at for at, each in enumerate(instructions) if each.op == op])
        instructions[at : at + 1] = _changed(instructions[at], rng.choice(instructions), rng)
        return binary.encode(header, instructions)
    except SpirvError:
        return None


def _changed(instruction, other, rng):
    words, place = instruction.operands, rng.randrange(len(instruction.operands) or 1)
    word = rng.choice([other.id, other.id, other.type, rng.choice(_EDGES)])
    known = grammar.opcode(instruction.op)
    alike = [
        each.name
        for each in grammar.BY_NAME.values()
        if (each.category, each.has_type, each.has_result) == (known.category, known.has_type, known.has_result)
    ]
    replacements = [
        *[instruction._replace(operands=(*words[:place], word, *words[place + 1 :]))] * 4,
        instruction._replace(operands=words[:place]),
        instruction._replace(operands=(*words, word)),
        instruction._replace(type=instruction.type and (other.type or other.id)),
        instruction._replace(op=rng.choice(alike or [instruction.op])),
    ]
    return rng.choice([*([each] for each in replacements), [], [other._replace(id=other.id and instruction.id)]])
