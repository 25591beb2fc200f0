"""Dispatches on a Vulkan driver, which lives in a child process since drivers crash and hang.

In the caller's process: process (the child's life), device (the queue, and who is to blame for a crash), needs and
refusal (the feature filter). In the child: worker (its main), physical, logical, memory, pipelines and runner.
"""
