"""The side that serves: `serving` owns the socket, and a `session` carries out requests."""
