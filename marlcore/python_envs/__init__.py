"""Ordinary Python envs as a batch.

In the caller, `vectorize` turns `factories` into a `batch`, whose `supervisor` builds the envs and
whose `recovery` replaces those that fail. A `host` holds the envs, in the caller or in one of the
`workers`, and drives each by its protocol (`protocols`).
"""
