"""The built-in conformance cases: our own shaders, with NumPy's results."""

FAMILIES = ("arithmetic", "bfloat16", "offsets", "slicing", "vectors")
