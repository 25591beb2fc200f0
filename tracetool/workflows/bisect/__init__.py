"""Where, in an ordered list of drivers, a trace broke or was fixed."""
