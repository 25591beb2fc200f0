"""Detects results that depend on the bits of a device address, which change when a replay moves the memories."""

from collections.abc import Mapping

from tracetool.errors import UnsupportedError
from tracetool.reference import Evaluation, Settings, evaluate
from tracetool.trace.addresses import relocate, restore_outputs
from tracetool.trace.data import same_data
from tracetool.trace.model import Dispatch

REASON = "the shader computes with the bits of a device address, which is another in each replay"
_MOVED_BITS = (1 << 47) - 256
"""A replay keeps an address's lowest 8 bits, so tests of alignment hold."""


def depends_on_addresses(dispatch: Dispatch, addresses: Mapping[int, int] | None, settings: Settings) -> bool:
    """Runs the reference with the recorded addresses and with these. None stands for any others."""
    recorded = {n: each.address for n, each in enumerate(dispatch.memories) if each.address is not None}
    if not recorded or addresses == {}:
        return False
    distance = (min(recorded.values()) ^ _MOVED_BITS) - min(recorded.values())
    addresses = addresses or {index: address + distance for index, address in recorded.items()}
    try:
        moved = evaluate(relocate(dispatch, addresses), settings)
    except UnsupportedError:
        return False  # No device runs it either.
    first = evaluate(dispatch, settings)
    if first.status != "ok":
        return False
    if moved.status != "ok" or _unpredictable_sites(first) != _unpredictable_sites(moved):
        return True
    outputs = restore_outputs(dispatch, addresses, moved.outputs)
    return not all(same_data(each, outputs[index]) for index, each in first.outputs.items())


def _unpredictable_sites(evaluation: Evaluation) -> set[tuple[str, int, int]]:
    return {(each.kind, each.site.block, each.site.position) for each in evaluation.origins.values()}
