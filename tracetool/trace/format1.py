"""The importer of format 1, which has a file for each chunk and only the text of a failure.

Its keys are a subset of format 2's. What it does not say stays unknown in the model: the timeline, the device's
properties, where a memory lies in the run, which bytes were pushed, and whether a subgroup size was required.
"""

import re

from tracetool.trace.bundle import Bundle
from tracetool.trace.model import FailureKind


def read_frame(bundle: Bundle, digest: bytes, limit: int) -> bytes:
    return bundle.read(f"blobs/{digest.hex()}.zst", limit)


def failure_kind(text: str) -> FailureKind:
    """The kind of a failure, from the words that version 0.2.0 used. Also for a hand-written one without a kind."""
    if text.startswith(("no answer", "the reference did not finish")):
        return "timeout"
    if re.search(r"the (application (was stopped|exited|died of SIG(KILL|TERM|INT|HUP|PIPE))|process ended)", text):
        return "stopped"
    return "device-lost" if "DEVICE_LOST" in text else "crash"
