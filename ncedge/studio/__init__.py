"""Setting an inspection up in a browser. docs/studio.md describes it."""
