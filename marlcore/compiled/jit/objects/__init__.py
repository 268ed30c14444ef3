"""The objects that a game keeps, in their three forms.

As Python's own, they are known through `anatomy` and listed in the `census`. `heap` lays them out
for compiled code, and reads them back. `portable` writes them as JSON, for snapshots and copies.
"""
