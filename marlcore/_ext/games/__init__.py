"""The compiled halves of the built-in games."""
