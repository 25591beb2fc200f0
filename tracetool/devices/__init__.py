"""Everything that runs a dispatch."""
