"""The compiled rules of `swarm`."""
