"""The side that connects.

Each server is one source (`batch`), and `joining` makes them one. A source sends
`requests` through a `peer`, which follows a server from one `connection` to the next. `recovery`
stands in for a server that is lost, and the `fleet` owns the sockets.
"""
