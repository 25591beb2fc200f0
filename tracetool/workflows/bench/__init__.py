"""Timings of dispatches by the device's own clock."""
