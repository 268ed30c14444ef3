"""A client's line to one simulator: a request at a time, and never a late reply for a new one."""

from __future__ import annotations

import contextlib
import math
import os
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator

import zmq

from marlcore.validation import require_seconds
from marlcore.wrappers.f1tenth.messages import MAX_REPLY_BYTES
from marlcore.wrappers.f1tenth.sockets import connect_to, pair_socket, permitted, receive_frame
from marlcore.wrappers.remote.wire import addresses

#: A PAIR socket ignores, for good, a client that arrives before it has seen the last one go.
HANDOVER_SECONDS = 0.2
_POLL_SECONDS = 0.02
_vacant_from: dict[str, float] = {}  # address -> time


def link_to(address: str, timeout: float | None, *, bind: bool, insecure: bool) -> Link:
    """A link whose socket opens at its first request."""
    if bind:
        return BoundLink(permitted(address, insecure), timeout)
    return ConnectedLink(addresses.endpoint(address), timeout)


class Link(ABC):
    """The order of calls and the waiting, whichever end binds."""

    _silence_hint: str

    def __init__(self, address: str, timeout: float | None) -> None:
        self.address = address
        self._timeout = require_seconds("timeout", timeout)
        self._socket: zmq.Socket | None = None
        self._is_waiting = False

    def open(self) -> zmq.Socket:
        if self._socket is None:
            self._socket = socket = pair_socket(zmq.Context(), MAX_REPLY_BYTES)
            self._monitor = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
            # Left to the garbage collector, a context waits for ever for its monitored socket.
            self._hang_up = weakref.finalize(
                self, _hang_up, self.address, os.getpid(), socket, self._monitor
            )
            try:
                self._attach(socket)
            except BaseException:
                self.close()
                raise
        return self._socket

    def send(self, request: bytes) -> None:
        if self._is_waiting:
            raise RuntimeError("the last step has not been collected: call step_wait() first")
        self._send(request)
        self._is_waiting = True

    def receive(self) -> bytes:
        if not self._is_waiting:
            raise RuntimeError("there is no step to wait for: call step_async() first")
        self._is_waiting = False
        if (reply := self._await_reply()) is None:
            raise RuntimeError(f"the simulator at {self.address} sent a reply of several frames")
        return reply

    def close(self) -> None:
        if self._socket is not None:
            self._hang_up()
        self._socket, self._is_waiting = None, False

    @abstractmethod
    def _attach(self, socket: zmq.Socket) -> None:
        """Connect or bind a new socket."""

    @abstractmethod
    def _has_lost_peer(self) -> bool:
        """Whether the simulator has gone since it was reached."""

    def _send(self, request: bytes) -> None:
        with contextlib.suppress(zmq.Again):  # the peer has just gone, which `receive` reports
            self.open().send(request, zmq.NOBLOCK, copy=False)

    def _await_reply(self) -> bytes | None:
        socket = self.open()
        for wait in self._waits():
            if socket.poll(wait):
                return receive_frame(socket)
            if self._has_lost_peer():
                raise ConnectionError(f"the simulator at {self.address} closed the connection")
        raise self._silence()

    def _waits(self) -> Iterator[int]:
        """Milliseconds to poll for, again and again until the timeout."""
        deadline = time.monotonic() + (math.inf if self._timeout is None else self._timeout)
        while (left := deadline - time.monotonic()) > 0:
            yield math.ceil(1000 * min(left, _POLL_SECONDS))
        yield 0

    def _silence(self) -> TimeoutError:
        return TimeoutError(
            f"no reply from the simulator at {self.address} within {self._timeout:g} s. "
            + self._silence_hint
        )


class ConnectedLink(Link):
    """Connects to a simulator that binds.

    Messages carry no sequence number, so a request that was given up takes its socket with it.
    """

    _silence_hint = (
        "Is it running and bound there, with no other client? The 2020 sim_server does not bind: "
        "for it, pass bind=True."
    )

    def _attach(self, socket: zmq.Socket) -> None:
        time.sleep(max(0, _vacant_from.pop(self.address, 0) - time.monotonic()))
        connect_to(socket, self.address)

    def _has_lost_peer(self) -> bool:
        return bool(self._monitor.poll(0))

    def _await_reply(self) -> bytes | None:
        try:
            return super()._await_reply()
        except BaseException:
            self.close()
            raise


class BoundLink(Link):
    """Binds, for a simulator that connects.

    Such a simulator would bring its late reply to a new socket too. So the socket is kept, and a
    reply that is still owed is awaited and dropped before the next request.
    """

    _silence_hint = "Is it running, and connecting to that address?"
    _has_peer = _is_owed = False

    def _attach(self, socket: zmq.Socket) -> None:
        socket.disable_monitor()  # it would also report strangers that only try the address
        self.address = addresses.bind(socket, self.address)
        self._has_peer = self._is_owed = False

    def _has_lost_peer(self) -> bool:
        return not self.open().poll(0, zmq.POLLOUT)

    def _send(self, request: bytes) -> None:
        socket = self.open()
        if self._is_owed:
            self._await_reply()
        if not (self._has_peer or any(socket.poll(wait, zmq.POLLOUT) for wait in self._waits())):
            raise self._silence()
        while socket.poll(0):  # what it owed to an earlier client
            receive_frame(socket)
        self._has_peer = self._is_owed = True
        super()._send(request)

    def _await_reply(self) -> bytes | None:
        try:
            reply = super()._await_reply()
        except ConnectionError:
            self.close()  # a successor that came early has been turned away, and must come again
            self.open()
            raise
        self._is_owed = False
        return reply


def _hang_up(address: str, owner: int, socket: zmq.Socket, monitor: zmq.Socket) -> None:
    if os.getpid() == owner:  # a forked child has none of the context's threads
        socket.disable_monitor()
        monitor.close(linger=0)
        socket.close()
        socket.context.term()
        _vacant_from[address] = time.monotonic() + HANDOVER_SECONDS
