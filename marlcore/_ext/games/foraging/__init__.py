"""The compiled rules of `foraging`."""
