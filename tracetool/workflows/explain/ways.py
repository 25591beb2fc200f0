"""The ways on which a value came to an instruction, within one workgroup."""

import itertools
from collections.abc import Callable, Iterator
from typing import Literal

from tracetool.elements import ElementType
from tracetool.reference import FAULTS
from tracetool.verdict.results import Number
from tracetool.workflows.explain.dataflow import Dataflow
from tracetool.workflows.explain.nodes import WRITES, Node, Outside, Source
from tracetool.workflows.explain.results import Operand, Step
from tracetool.workflows.explain.scalars import number

Quality = Literal["nan", "inf", "undefined", "any"]
"""What an instruction must have taken from an operand for the chain to go on there. With `any`, only copies do."""

_FURTHER_NODES = 2000
"""Once one way has ended, so many more steps go into finding others."""
_MOST_OPERANDS = 8
_ON_BITS = ("OpShift", "OpBitwise", "OpBitField", "OpUConvert", "Unpack")
_UNWORTHY = ("OpPhi", "OpCopy", "OpComposite", "OpVectorShuffle", "OpReturnValue", "OpFunctionCall", "OpBitcast")


def quality_of(flow: Dataflow, stored: Node, type: ElementType) -> Quality:
    """`type` is the element's, which the shader may store as a word."""
    code, element = flow.scalar(stored, "undefined")
    origin = flow.tape.evaluation.origins.get(int(code) & 0xFF) if element else None
    if origin and origin.kind in FAULTS:
        return "undefined"
    bits, element = flow.scalar(stored)
    if element and element.kind != "float" and type.kind == "float" and stored.byte >= type.size - 1:
        bits, element = int(bits) >> 8 * (stored.byte + 1 - type.size) & (1 << type.bits) - 1, type
    value = number(bits, element) if element else None
    return "nan" if value == "nan" else "inf" if isinstance(value, str) else "any"


def has_quality(flow: Dataflow, node: Node, quality: Quality, default: bool = False) -> bool:
    """`default` is for an integer, which may hold the bits of a float."""
    if quality == "undefined":
        return bool(flow.scalar(node, "undefined")[0])
    bits, element = flow.scalar(node)
    if element is None or element.kind != "float":
        return default
    return quality != "any" and str(number(bits, element)).endswith(quality)


def ways_back(flow: Dataflow, start: Node, quality: Quality) -> Iterator[tuple[list[Node], Outside | None]]:
    """Ways back within a workgroup. Each ends outside it, or at the instruction that made the value."""
    user_of: dict[Node, Node | None] = {start: None}
    pending, ends, further = [start], 0, _FURTHER_NODES
    while pending and further:
        node = pending.pop()
        further -= bool(ends)
        sources = _carriers(flow, node, quality)
        outside: list[Outside | None] = [each for each in sources if isinstance(each, Outside)] if sources else [None]
        ends += len(outside)
        yield from ((_way_to(node, user_of), each) for each in outside)
        fresh = [each for each in reversed(sources) if isinstance(each, Node) and each not in user_of]
        user_of |= dict.fromkeys(fresh, node)
        pending += fresh


def _way_to(node: Node | None, user_of: dict[Node, Node | None]) -> list[Node]:
    way = []
    while node:
        way.append(node)
        node = user_of[node]
    return way[::-1]


def _carriers(flow: Dataflow, node: Node, quality: Quality) -> list[Source]:
    found, is_copy = flow.sources(node)
    if is_copy:
        return [found[0][1]]
    nodes = [each for _, each in found if isinstance(each, Node)]
    if quality in ("nan", "inf") and flow.name(node.time).startswith(_ON_BITS):
        half = 2 * node.path[0] + 1 if flow.name(node.time) == "UnpackHalf2x16" else node.byte
        return [nodes[0]._replace(byte=half)] if len(nodes) == 1 else []
    return [_at_exponent(flow, each) for each in nodes if has_quality(flow, each, quality)]


def _at_exponent(flow: Dataflow, node: Node) -> Node:
    element = flow.scalar(node)[1]
    return node._replace(byte=element.size - 1 if element else 0)


def is_worth_showing(flow: Dataflow, node: Node, way: list[Node]) -> bool:
    """An invocation's own variables, and what only rearranges values, would make a chain long and say little."""
    op = flow.tape.at(node.time).op
    is_own = op in ("OpLoad", "OpStore") and node.time not in flow.tape.accesses
    return node is way[-1] or not (is_own or op.startswith(_UNWORTHY))


def step_of(flow: Dataflow, index: int, node: Node, quality: Quality = "any") -> Step:
    tape, text = flow.tape, ""
    for access in tape.accesses.get(node.time, ())[:1]:
        text = f"{'stores to' if tape.at(node.time).op in WRITES else 'loads from'} {access.region.name}"
    where = (tape.location(node.time), tape.invocation(node.time, node.lane), tape.turns(node.time, node.lane))
    value = flow.number(node)
    is_packed = isinstance(value, int) and quality in ("nan", "inf")
    return Step(text, index, *where, quality if is_packed else value)


def operands_of(flow: Dataflow, node: Node, value_of: Callable[[Node], Number | None]) -> tuple[Operand, ...]:
    """The scalars that went into one of a result, where each operand gave only one."""
    tape, by_id = flow.tape, dict[int, list[Source]]()
    for id, source in flow.operands(node):
        by_id.setdefault(id, []).append(source)
    found = []
    for id, sources in itertools.islice(by_id.items(), _MOST_OPERANDS):
        source, value = sources[0], None
        if isinstance(source, Node) and len(set(sources)) == 1:
            value = None if flow.scalar(source, "undefined")[0] else value_of(source)
        elif isinstance(source, Outside):
            value = flow.constant(id, node)
        producer = flow.producer(source) if isinstance(source, Node) and flow.scalar(source)[1] else None
        found.append(Operand(id, value, tape.location(producer.time) if producer else None))
    return tuple(found)
