"""Finds the version, in an ordered list of drivers, at which a trace broke or was fixed."""
