"""Counting parts, by name or from a marked example."""
