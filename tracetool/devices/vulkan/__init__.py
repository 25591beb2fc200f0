"""Runs dispatches on a Vulkan driver. The driver lives in a confined child process, since drivers crash and hang.

The parent's side starts at device.py, and the child's at worker.py. feature_filter.py decides what a device can run.
"""
