"""Many traces on several devices at once, held against a list of known failures."""
