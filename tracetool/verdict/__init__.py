"""Comparison of outputs, and what follows from it."""
