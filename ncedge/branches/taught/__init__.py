"""The branch that a few images of bad parts teach."""
