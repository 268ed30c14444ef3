"""Opening the protocol's PAIR socket, and the client's one request at a time."""

from __future__ import annotations

import contextlib
import math
import os
import time
import weakref

import zmq

from marlcore.toolkit import require_seconds
from marlcore.wrappers.f1tenth.messages import MAX_MESSAGE_BYTES
from marlcore.wrappers.remote.wire.addresses import endpoint

#: A PAIR socket ignores, for good, a client that arrives before it has seen the last one go.
HANDOVER_SECONDS = 0.2
_vacant_from: dict[str, float] = {}  # address -> time


def pair_socket(context: zmq.Context) -> zmq.Socket:
    socket = context.socket(zmq.PAIR)
    socket.linger = 0
    socket.maxmsgsize = MAX_MESSAGE_BYTES
    socket.rcvhwm = 2  # a peer that does not wait for its replies cannot fill our memory
    return socket


def attach(socket: zmq.Socket, address: str, *, connect: bool) -> None:
    socket.ipv6 = "[" in address
    try:
        if connect:
            socket.connect(address)
        else:
            socket.bind(address)
    except zmq.ZMQError as error:
        verb = "connect to" if connect else "bind"
        raise OSError(f"cannot {verb} {address}: {error}") from None


class Link:
    """A connection to one simulator, opened at the first request.

    Messages carry no sequence number, so a request that was given up takes its socket with it:
    a late reply is never taken for the next one's.
    """

    def __init__(self, address: str, timeout: float | None) -> None:
        self.address = endpoint(address)
        self._timeout = require_seconds("timeout", timeout)
        self._sockets: tuple[zmq.Socket, zmq.Socket] | None = None  # the PAIR, and its monitor
        self._is_waiting = False

    def send(self, request: bytes) -> None:
        if self._is_waiting:
            raise RuntimeError("the last step has not been collected: call step_wait() first")
        with contextlib.suppress(zmq.Again):  # the peer has just gone, which `receive` reports
            self._open()[0].send(request, zmq.NOBLOCK, copy=False)
        self._is_waiting = True

    def receive(self) -> bytes:
        if not self._is_waiting:
            raise RuntimeError("there is no step to wait for: call step_async() first")
        self._is_waiting = False
        try:
            return self._await_reply()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._sockets is not None:
            self._hang_up()
        self._sockets, self._is_waiting = None, False

    def _await_reply(self) -> bytes:
        socket, monitor = self._open()
        deadline = time.monotonic() + (math.inf if self._timeout is None else self._timeout)
        while True:
            wait = math.ceil(1000 * min(max(deadline - time.monotonic(), 0), 1))  # ms
            ready = dict(zmq.zmq_poll([(socket, zmq.POLLIN), (monitor, zmq.POLLIN)], wait))
            if socket in ready:
                return b"".join(socket.recv_multipart())
            if monitor in ready:
                raise ConnectionError(f"the simulator at {self.address} closed the connection")
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"no reply from the simulator at {self.address} within {self._timeout:g} s. "
                    "Is it running and bound there, with no other client?"
                )

    def _open(self) -> tuple[zmq.Socket, zmq.Socket]:
        if self._sockets is None:
            time.sleep(max(0, _vacant_from.pop(self.address, 0) - time.monotonic()))
            socket = pair_socket(zmq.Context())
            self._sockets = socket, socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
            # Left to the garbage collector, a context waits for ever for its monitored socket.
            self._hang_up = weakref.finalize(
                self, _hang_up, self.address, os.getpid(), *self._sockets
            )
            try:
                attach(socket, self.address, connect=True)
            except OSError:
                self.close()
                raise
        return self._sockets


def _hang_up(address: str, owner: int, socket: zmq.Socket, monitor: zmq.Socket) -> None:
    if os.getpid() == owner:  # a forked child has none of the context's threads
        socket.disable_monitor()
        monitor.close(linger=0)
        socket.close()
        socket.context.term()
        _vacant_from[address] = time.monotonic() + HANDOVER_SECONDS
