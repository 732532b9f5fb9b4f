"""Patch memory: how far the oddest patches are from any good one."""
