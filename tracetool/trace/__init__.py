"""The trace: its model, its YAML schema, and the bundle that stores it."""
