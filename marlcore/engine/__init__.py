"""What every source of experience shares.

`source` keeps the order of calls, and `block_batch` ties a source to a Runner's block. The rest
checks actions, derives seeds, merges infos, stores snapshots and measures the machine.
"""
