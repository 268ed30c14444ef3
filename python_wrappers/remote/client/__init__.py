"""The side that connects.

Each server is one source (`batch`), and `connect` joins them. A `peer` follows a server from one
`connection` to the next, and `recovery` stands in for it while it is lost.
"""
