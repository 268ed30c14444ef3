"""The processes that host Python envs.

`pools` sends requests to them, `process` is the caller's handle on one, `main` is its loop, and
`mailbox` is the file between the two.
"""
