"""The mathematics, as the torch modules that get exported."""
