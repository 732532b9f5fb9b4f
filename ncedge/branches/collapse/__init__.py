"""NC-TFAD: a classifier that learns from a stream of good frames and damaged copies."""
