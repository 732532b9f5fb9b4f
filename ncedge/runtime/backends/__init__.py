"""The ways to run a bundle's graph, behind the one interface in `base`."""
