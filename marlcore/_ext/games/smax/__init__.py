"""The rules of `smax`."""
