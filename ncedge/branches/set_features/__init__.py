"""Set features: what a frame is made of, wherever it lies."""
