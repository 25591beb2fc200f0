"""SPIR-V to SPIR-V: a kernel that a device cannot run becomes one that it can.

device chooses between native and lowered, and passes lists the steps. Each step is a Rewriter: trim, matrices (with
shares and tiles), small_floats, built_ins, and lanes (with narrow, wide and lockstep).
"""
