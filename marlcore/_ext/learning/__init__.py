"""Kernels for rollouts and training."""
