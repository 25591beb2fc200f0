"""Capture, replay and diff Vulkan cooperative-matrix dispatches."""
