"""The compiled rules of `matrix`."""
