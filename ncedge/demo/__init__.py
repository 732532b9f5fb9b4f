"""A tour of the product on images that it draws itself."""
