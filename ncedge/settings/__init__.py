"""Presets and settings files. They load without PyTorch, and docs/configuration.md describes them."""
