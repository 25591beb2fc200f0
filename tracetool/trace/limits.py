"""What a trace may ask of its reader. docs/format.md states these for users."""

MIB = 1 << 20
GIB = 1 << 30

MANIFEST_SIZE = 256 * MIB
MANIFEST_NODES = 20_000_000
"""With aliases expanded."""
MANIFEST_DEPTH = 16
ZIP_RATIO = 200
"""For a file that is read whole, once it is over `ZIP_RATIO_FROM`. Real manifests compress about 10 to 50 times."""
ZIP_RATIO_FROM = 16 * MIB
SHADER_SIZE = 64 * MIB
PUSH_CONSTANT_SIZE = 65536
MEMORY_SIZE = 16 * GIB
DISPATCH_SIZE = 64 * GIB
