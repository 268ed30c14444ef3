"""The compiled rules of `cartpole`."""
