"""The protocol's PAIR socket, as both ends open it and read from it."""

from __future__ import annotations

import zmq

from marlcore.wrappers.remote.wire.addresses import endpoint, is_local
from marlcore.wrappers.remote.wire.interrupts import keep_interrupts


def permitted(address: str, insecure: bool) -> str:
    """The endpoint of `address`, which must stay on this machine unless `insecure`."""
    address = endpoint(address)
    if not (insecure or is_local(address)):
        raise ValueError(
            f"{address} is not a loopback address, and the F1TENTH protocol has no keys: pass "
            "insecure=True (--insecure) if you trust the network"
        )
    return address


def pair_socket(context: zmq.Context, max_frame_bytes: int) -> zmq.Socket:
    keep_interrupts()
    socket = context.socket(zmq.PAIR)
    socket.linger = 0
    socket.maxmsgsize = max_frame_bytes
    socket.rcvhwm = 2  # messages that a peer can queue without waiting for our answer
    return socket


def connect_to(socket: zmq.Socket, address: str) -> str:
    socket.ipv6 = "[" in address
    try:
        socket.connect(address)
    except zmq.ZMQError as error:
        raise OSError(f"cannot connect to {address}: {error}") from None
    return address


def receive_frame(socket: zmq.Socket) -> bytes | None:
    """The next message, or None if it has several frames, which the protocol never sends.

    ZeroMQ limits each frame's size but not their number, and shows none before the last has
    arrived. So such a message cannot be stopped sooner; it is only freed without being copied.
    """
    frame = socket.recv(copy=False)
    if not frame.more:
        return frame.bytes
    while frame.more:
        frame = socket.recv(copy=False)
    return None
