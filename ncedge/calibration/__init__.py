"""Turning raw scores of good images into limits."""
