"""The checks of a shader, one in each file. `inspection.inspect` runs them all."""
