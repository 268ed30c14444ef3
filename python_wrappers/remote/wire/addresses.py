"""Addresses as ZeroMQ takes them, and which of them stay on this machine."""

from __future__ import annotations

import ipaddress
import re
from typing import Any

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
