"""Addresses as ZeroMQ takes them, which of them stay on this machine, and binding them."""

from __future__ import annotations

import ipaddress
import os
import re
import socket as native
import stat
from typing import Any

import zmq

_TCP = re.compile(r"(?:tcp://)?(\[[0-9A-Fa-f:.]+\]|[\w.*-]+):(\d{1,5}|\*)", re.ASCII)


def endpoint(address: Any) -> str:
    """`address` for ZeroMQ. `HOST:PORT` means TCP, and port 0 any free port."""
    if not isinstance(address, str):
        raise TypeError(f"an address is text such as 'tcp://127.0.0.1:5555', not {address!r}")
    if address.startswith("ipc://"):
        return address
    parsed = _TCP.fullmatch(address)
    if not parsed or (parsed[2] != "*" and int(parsed[2]) > 65535):
        raise ValueError(f"an address is tcp://HOST:PORT, HOST:PORT or ipc://PATH, not {address!r}")
    host = "127.0.0.1" if parsed[1].lower() == "localhost" else parsed[1]  # bind takes no names
    return f"tcp://{host}:{parsed[2]}"


def is_local(address: str) -> bool:
    """Whether an `endpoint` is a loopback address or a Unix socket."""
    if address.startswith("ipc://"):
        return True
    host = address.removeprefix("tcp://").rpartition(":")[0]
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:  # a name may stand for any address
        return False


def bind(socket: zmq.Socket, address: str) -> str:
    """Bind an `endpoint` and return the one in use, or raise OSError with the cause."""
    socket.ipv6 = "[" in address
    try:
        if address.startswith("ipc://"):
            _require_vacant(address.removeprefix("ipc://"))
        socket.bind(address)
    except (OSError, zmq.ZMQError) as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise OSError(f"cannot bind {address}: {cause}") from None
    return socket.getsockopt_string(zmq.LAST_ENDPOINT)


def _require_vacant(path: str) -> None:
    """ZeroMQ deletes whatever is at `path`, which is right only for a dead server's socket."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise OSError(f"{path} exists and is not a socket")
    with native.socket(native.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(path)
        except (ConnectionRefusedError, FileNotFoundError):
            return
        except (BlockingIOError, TimeoutError):
            pass  # its queue is full, so it is alive
    raise OSError("Address already in use, by a server that is running")
