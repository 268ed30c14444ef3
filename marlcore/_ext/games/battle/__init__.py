"""The compiled rules of `battle`."""
