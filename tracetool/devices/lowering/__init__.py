"""SPIR-V to SPIR-V: a kernel that a device cannot run becomes one that it can.

device chooses between native and lowered, kernels adapts a dispatch, and passes lists the steps: trim, matrices (with
shares, tiles and products), vectors, small_floats, built_ins, lanes (with narrow, wide and lockstep) and barriers.
"""
