"""A bundle's accuracy on labelled images, and its report."""
