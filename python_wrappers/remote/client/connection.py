"""One connection to one server: numbered requests, and the reply to each or the reason for none."""

from __future__ import annotations

import contextlib
import math
import time
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from marlcore.wrappers.remote.wire.interrupts import keep_interrupts
from marlcore.wrappers.remote.wire.messages import (
    BYE,
    MAX_REPLY_BYTES,
    NO_BODY,
    Message,
    compose,
    send,
)
from marlcore.wrappers.remote.wire.security import Keys
from marlcore.wrappers.remote.wire.values import WireError

_SLICE_SECONDS = 0.02  # how often a wait looks for a broken connection
_BYE_MILLISECONDS = 100
_ENDINGS = (
    zmq.EVENT_DISCONNECTED
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)


class Connection:
    """Nothing is ever sent twice. One that has failed stays failed, and its late replies are lost.

    Attributes:
        failure: Why no more replies will come, or None.
        silent: Whether that is because a reply took longer than the timeout.
    """

    def __init__(self, context: zmq.Context, address: str, keys: Keys | None) -> None:
        self.address = address
        self.failure: str | None = None
        self.silent = False
        self._keyed, self._heard = keys is not None, False
        self._last_id = 0
        self._deadlines: dict[int, tuple[float, float]] = {}  # awaited id -> (time, timeout)
        self._replies: dict[int, Message] = {}
        keep_interrupts()
        self._socket = socket = context.socket(zmq.DEALER)
        socket.linger = 0
        socket.maxmsgsize = MAX_REPLY_BYTES + 64  # CURVE adds to a message
        socket.sndhwm = socket.rcvhwm = 2048
        socket.rcvtimeo = int(1000 * _SLICE_SECONDS)
        socket.ipv6 = "[" in address
        socket.reconnect_ivl = 20
        self._monitor = socket.get_monitor_socket(_ENDINGS)
        try:
            if keys:
                socket.curve_publickey, socket.curve_secretkey = keys.public, keys.secret
                socket.curve_serverkey = keys.peer
            socket.connect(address)
        except zmq.ZMQError as error:
            self.close()
            raise ValueError(f"cannot connect to {address}: {error}") from None

    def post(
        self,
        kind: int,
        timeout: float,
        envs: range = range(0),
        body: tuple[bytes, bytes] = NO_BODY,
        arrays: list[Any] | None = None,
    ) -> int:
        """Send a request, and return the id under which its reply is awaited."""
        self._last_id = request_id = self._last_id + 1
        if self.failure is None:
            data = compose(kind, request_id, envs, body, arrays)
            self._deadlines[request_id] = time.monotonic() + timeout, timeout
            try:
                send(self._socket, data)
            except zmq.Again:
                self.fail(self._ending() or "it takes no more requests")
        return request_id

    def wait(self, request_id: int, until: float = math.inf) -> bool:
        """Whether the reply has come or the connection has failed, by the monotonic `until`."""
        while request_id not in self._replies and self.failure is None:
            deadline, timeout = self._deadlines[request_id]
            if self._receive(min(until, deadline) - time.monotonic()):
                if time.monotonic() < deadline + 1:  # chatter must not put the timeout off
                    continue
                if request_id in self._replies:
                    break
            if ending := self._ending():
                for _ in self._deadlines:  # replies that came just before the end still count
                    self._receive(_SLICE_SECONDS)
                self.fail(ending)
            elif (now := time.monotonic()) >= deadline:
                self.silent = True
                self.fail(f"it gave no reply within {timeout:g} s")
            elif now >= until:
                return False
        return True

    def take(self, request_id: int) -> Message | None:
        """After `wait`: the reply, or None if the connection has failed."""
        self._deadlines.pop(request_id, None)
        return self._replies.pop(request_id, None)

    def fail(self, reason: str) -> None:
        if self.failure is None:
            self.failure = reason
            self._close_sockets(0)

    def close(self) -> None:
        if self.failure is None:
            self.failure = "the connection is closed"
            if self._heard:
                with contextlib.suppress(zmq.Again):
                    send(self._socket, compose(BYE, self._last_id + 1))
            self._close_sockets(_BYE_MILLISECONDS if self._heard else 0)

    def _close_sockets(self, linger: int) -> None:
        self._socket.disable_monitor()
        self._monitor.close(0)
        self._socket.close(linger)

    def _receive(self, seconds: float) -> bool:
        """Whether a message came within about that long, or a slice if that is shorter."""
        if self.failure is not None:
            return False
        if seconds < _SLICE_SECONDS and not self._socket.poll(max(0, math.ceil(1000 * seconds))):
            return False
        try:
            frames = [self._socket.recv(0, False)]
        except zmq.Again:
            return False
        while frames[-1].more:
            frames.append(self._socket.recv(0, False))
        try:
            message = Message(*[frame.buffer for frame in frames])
        except WireError as error:
            self.fail(f"its reply is refused: {error}")
            return True
        self._heard = True
        if message.id in self._deadlines:  # else a probe, or the reply to a request given up
            self._replies.setdefault(message.id, message)
        return True

    def _ending(self) -> str | None:
        if self.failure is not None or not self._monitor.poll(0):
            return None
        event = recv_monitor_message(self._monitor)["event"]
        if self._heard:
            return "the connection was lost"
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return "it does not accept this client's key"
        return "it closed the connection at once. " + (
            "Does it have keys, and from the same `marlcore keys`?"
            if self._keyed
            else "Is it a marlcore server, and does it need keys=?"
        )
