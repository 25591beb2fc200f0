"""The reference executor: compute SPIR-V in NumPy, with the range that a correct device may produce."""
