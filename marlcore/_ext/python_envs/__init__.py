"""The compiled side of Python envs: reading each protocol, writing rows, and waking workers."""
