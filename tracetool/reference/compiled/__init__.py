"""Turns the reference's element-wise NumPy formulas into machine code, which gives the same numbers in one pass.

No formula is written twice: `tracing` records what the NumPy code does, `vector_code` spells that in LLVM IR, and
`fusion` decides when that pays. Whatever cannot be traced runs in NumPy.
"""
