"""Runs: one folder each, with settings, scores, checkpoints and signals."""
