"""The compiled rules of `warehouse`."""
