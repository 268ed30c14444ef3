"""The compiled rules of `racing`."""
