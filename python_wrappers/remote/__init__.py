"""Simulators on other machines: any batch behind ZeroMQ, and Ray to place its shards."""

try:
    from marlcore.wrappers.remote.client.joining import connect
    from marlcore.wrappers.remote.cluster import distribute
    from marlcore.wrappers.remote.server.serving import serve
except ModuleNotFoundError as error:
    if error.name != "zmq":
        raise
    raise ImportError("remote batches need pyzmq: pip install pyzmq") from error

__all__ = ["connect", "distribute", "serve"]
