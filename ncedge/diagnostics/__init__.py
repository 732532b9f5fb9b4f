"""Timing a bundle, and checking a GPU."""
