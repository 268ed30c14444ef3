"""The client's view of one server, across its connections: handshakes, calls and reconnection."""

from __future__ import annotations

import copy
import math
import time
from typing import Any

import numpy as np
import zmq

from marlcore import EnvError
from marlcore.wrappers.remote.client.connection import Connection
from marlcore.wrappers.remote.wire import messages
from marlcore.wrappers.remote.wire.description import ServerDescription
from marlcore.wrappers.remote.wire.messages import ERROR, HELLO, Message, read_error
from marlcore.wrappers.remote.wire.security import Keys
from marlcore.wrappers.remote.wire.values import WireError, pack

#: A server learns a moment late that its last client has gone.
BUSY_GRACE_SECONDS = 0.3
#: How long a reconnection tries one address before it asks for the address again.
_ATTEMPT_SECONDS = 5.0
_RETRY_SECONDS = 0.05


class Location:
    """Where a server is. This one stays at its address, and someone else restarts it."""

    def __init__(self, address: str) -> None:
        self._address = address

    def address(self, seconds: float) -> str | None:
        """None if, after up to that long, it is not yet known."""
        return self._address

    def hung(self) -> None:
        """The server let a request time out."""


class Peer:
    """`connection` holds a session unless it has failed.

    Attributes:
        stale: bool `[env]`: the env has not been reset since its session or its episode was lost.
        any_stale: Whether any is.
        active: Of the last frames, in an array that the caller never sees.
        masks: Likewise for each cohort, once a frame has shown masks.
        order: Likewise, where the served batch moves agents between rows.
        returns: Each slot's return in its running episode.
    """

    description: ServerDescription
    stale: np.ndarray

    def __init__(
        self, context: zmq.Context, location: Location, keys: Keys | None, timeout: float | None
    ) -> None:
        self._context, self._location, self._keys = context, location, keys
        self.timeout = math.inf if timeout is None else timeout
        self.connection = Connection(context, location.address(math.inf) or "", keys)
        self._hello = self.connection.post(HELLO, self.timeout)
        self._attempt: Connection | None = None  # a connection that may become `connection`
        self._retry_at = 0.0
        self._reported: Connection | None = None
        self.any_stale = False
        self.trouble = ""  # why the last attempt failed
        #: (operation, name) -> env -> value: what a new server must be told again.
        self._kept: dict[tuple[str, str], dict[int, Any]] = {}

    def finish_handshake(self) -> None:
        connection, busy_until = self.connection, math.inf
        while True:
            connection.wait(self._hello)
            try:
                self.description = _description(connection, self._hello)
                break
            except WireError as error:
                busy_until = min(busy_until, time.monotonic() + BUSY_GRACE_SECONDS)
                if error.code != "busy" or time.monotonic() >= busy_until:
                    raise EnvError(
                        f"the server at {connection.address}: {error}", None, "connect"
                    ) from None
            time.sleep(_RETRY_SECONDS)
            self._hello = connection.post(HELLO, self.timeout)
        shape = self.description.num_envs, len(self.description.attributes["agents"])
        self.stale, self.active = np.zeros(shape[0], bool), np.zeros(shape, bool)
        self.returns, self.order = np.zeros(shape), np.tile(np.arange(shape[1]), (shape[0], 1))
        self.masks: list[np.ndarray | None] | None = None

    def packed(self, value: Any, extra_bytes: int = 0) -> tuple[bytes, bytes]:
        """A request's body, if the server will take it beside that many bytes of arrays."""
        body = messages.NO_BODY if value is None else pack(value)
        self.require_fits(body, extra_bytes)
        return body

    def require_fits(self, body: tuple[bytes, bytes], extra_bytes: int) -> None:
        size = messages.HEADER.size + sum(len(part) + 7 & -8 for part in body) + extra_bytes
        if size > (limit := self.description.max_request_bytes):
            raise ValueError(
                f"a request of {size} bytes is past the limit of the server at "
                f"{self.connection.address}, {limit}; raise its max_request_bytes"
            )

    def reply(self, connection: Connection, request_id: int, phase: str) -> Message:
        """A finished request's reply, or its error."""
        message = connection.take(request_id)
        if message is not None and message.kind != ERROR:
            return message
        try:
            error = None if message is None else read_error(message, connection.address)
        except WireError as malformed:
            error = malformed
        if error is None or isinstance(error, WireError):
            raise self.lose(connection, str(error), phase)
        raise error

    def lose(self, connection: Connection, reason: str, phase: str) -> EnvError:
        """Give `connection` up, for that reason unless it has one already."""
        connection.fail(reason)
        if connection is self.connection and connection is not self._reported:
            self._reported = connection
            self.mark_stale(slice(None), True)
            if connection.silent:
                self._location.hung()
        return EnvError(
            f"the server at {connection.address} is lost: {connection.failure}", 0, phase
        )

    def mark_stale(self, envs: slice, stale: bool) -> None:
        self.stale[envs] = stale
        self.any_stale = bool(self.stale.any())

    def absence(self, phase: str) -> EnvError:
        """The error for a request that was not sent, as the session or the episodes are lost."""
        reason = self.connection.failure or "its envs have not been reset since it came back"
        trouble = f"; when tried again, {self.trouble}" if self.trouble else ""
        return EnvError(
            f"the server at {self.connection.address} is lost: {reason}{trouble}", 0, phase
        )

    def keep(self, operation: str, name: str, envs: list[int], values: list[Any]) -> None:
        key = operation, name
        self._kept[key] = self._kept.pop(key, {}) | dict(
            zip(envs, copy.deepcopy(values), strict=True)
        )

    def kept_options(self) -> dict[int, Any]:
        return self._kept.get(("set_options", "options"), {})

    def reconnect(self, seconds: float) -> bool:
        """Whether there is a session, after trying for up to that long. An attempt that has not
        finished goes on in the background."""
        until = time.monotonic() + seconds
        while self.connection.failure is not None:
            self.lose(self.connection, "", "connect")
            self._try(until)
            if time.monotonic() >= until:
                break
            if self._attempt is None and self.connection.failure is not None:
                time.sleep(max(0, min(self._retry_at, until) - time.monotonic()))
        return self.connection.failure is None

    def _try(self, until: float) -> None:
        if self._attempt is None:
            if time.monotonic() < self._retry_at:
                return
            if (address := self._location.address(max(0, until - time.monotonic()))) is None:
                return
            self._attempt = Connection(self._context, address, self._keys)
            self._hello = self._attempt.post(HELLO, _ATTEMPT_SECONDS)
        if not self._attempt.wait(self._hello, until):
            return
        connection, self._attempt = self._attempt, None
        try:
            description = _description(connection, self._hello)
            if difference := self.description.change_in(description):
                raise WireError(f"it now serves another batch ({difference})")
            self._tell_again(connection)
        except WireError as error:
            connection.close()
            self.trouble, self._retry_at = str(error), time.monotonic() + _RETRY_SECONDS
        else:
            self.connection, self.description, self.trouble = connection, description, ""

    def _tell_again(self, connection: Connection) -> None:
        envs = range(self.description.num_envs)
        for (operation, name), by_env in self._kept.items():
            call = {"operation": operation, "name": name}
            body = pack({**call, "envs": list(by_env), "values": list(by_env.values())})
            connection.wait(request_id := connection.post(messages.CALL, self.timeout, envs, body))
            _answer(connection, request_id, messages.RESULT)

    def close(self) -> None:
        for connection in (self.connection, self._attempt):
            if connection is not None:
                connection.close()


def _answer(connection: Connection, request_id: int, kind: int) -> Any:
    """The body of a finished request's reply. Whatever is wrong raises WireError."""
    message = connection.take(request_id)
    if message is None:
        raise WireError(connection.failure or "")
    if message.kind == ERROR:
        error = read_error(message, connection.address)
        raise error if isinstance(error, WireError) else WireError(str(error))
    if message.kind != kind:
        raise WireError(f"its reply is of kind {message.kind}, not {kind}")
    return message.body()


def _description(connection: Connection, request_id: int) -> ServerDescription:
    return ServerDescription(_answer(connection, request_id, messages.DESCRIPTION))
