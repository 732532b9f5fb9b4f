"""The Python interface to the whole job, which the commands call. docs/python.md describes it."""
