"""Rewrites the SPIR-V of a kernel that a device cannot run into one that it can.

device.py chooses between native and lowered, kernels.py adapts a dispatch, and passes.py lists the passes in order.
"""
