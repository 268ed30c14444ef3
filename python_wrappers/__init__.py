"""Wrappers that work on any batch."""
