"""Simulators that are batched already, as a batch.

A `driver` speaks to each kind of simulator, and `batch` has the Runner keep their episodes.
"""
