"""Reading, reflecting, specializing and writing SPIR-V."""
