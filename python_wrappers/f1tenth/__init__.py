"""F1TENTH's 2020 two-car protocol: a client, a batch of such simulators, and a server."""

try:
    from marlcore.wrappers.f1tenth.batch import connect_f1tenth
    from marlcore.wrappers.f1tenth.server import serve_f1tenth
    from marlcore.wrappers.f1tenth.vec_env import F1TenthVecEnv
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("google", "zmq"):
        raise
    raise ImportError(
        "the F1TENTH protocol needs pyzmq and protobuf: pip install pyzmq protobuf"
    ) from error

__all__ = ["F1TenthVecEnv", "connect_f1tenth", "serve_f1tenth"]
