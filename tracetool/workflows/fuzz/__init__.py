"""Generated programs, run on a device against the reference."""
