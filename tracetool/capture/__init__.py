"""Recording an application's dispatches: the launcher, and the collector that the layer in layer/ talks to."""
