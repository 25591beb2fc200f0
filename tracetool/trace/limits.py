"""The limits on a trace's size. docs/format.md states these for users."""

MIB = 1 << 20
GIB = 1 << 30

MANIFEST_SIZE = 256 * MIB
MANIFEST_NODES = 20_000_000
"""Both with aliases expanded."""
MANIFEST_DEPTH = 16
DISPATCHES = 500_000
EVENTS = 20_000_000
RECORD_SIZE = 8 * MIB
"""Of one dispatch or event in a long trace, without its data."""
TABLE_SIZE = 2 * GIB
"""Of all the dispatches, or all the events, of a long trace."""
ZIP_RATIO = 500
"""For a file that is read whole, once it is over `ZIP_RATIO_FROM`. A list of equal dispatches comes near 350."""
ZIP_RATIO_FROM = 16 * MIB
SHADERS_SIZE = 128 * MIB
"""Of all the shaders in a trace."""
GLSL_VARIANTS = 256
"""Pairs of a source and its defines. Each takes the compiler a few tenths of a second."""
PUSH_CONSTANT_SIZE = 65536
MEMORY_SIZE = 16 * GIB
DISPATCH_SIZE = 64 * GIB
DEFAULT_TIMEOUT = 60.0
"""Seconds for one dispatch."""
