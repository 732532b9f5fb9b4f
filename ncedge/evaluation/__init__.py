"""Measuring a bundle: accuracy on labelled data sets, and latency."""
