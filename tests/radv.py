"""RADV over a DRM shim, under the validation layer."""

import os

import tracetool
from systems import linux_only
from tracetool.workflows.compile import compile_trace
from validation import validation_environment, validation_messages

# A release's backports stay as they are, where sid moves.
RADV = "radv@navi31+bookworm-backports"
needs_radv = linux_only("RADV")


def compile_validated(trace, folder, monkeypatch, capfd, *, device=RADV):
    """The kernels as they are (or lowered where they must be), the kernels lowered, and the layer's messages."""
    for name, value in validation_environment(folder).items():
        monkeypatch.setitem(os.environ, name, value)
    with tracetool.open_device(device, shader_cache=False) as driver:
        usual, lowered = (
            compile_trace(trace, [driver], run=tracetool.RunOptions(lower=each)) for each in (False, True)
        )
    return usual.kernels, lowered.kernels, validation_messages(capfd.readouterr().err)
