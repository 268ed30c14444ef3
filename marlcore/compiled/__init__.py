"""Compiled games as a batch.

`make` finds a game in the `registry`, checks its `settings`, and builds a `simulation` that a
`batch` and its parts share. The games themselves are in `marlcore.games`.
"""
