"""Folders, layouts, labels, masks and annotations."""
