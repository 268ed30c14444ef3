"""The envs that one batch has on one server, and its requests for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from marlcore import EnvError
from marlcore.toolkit.sources import ResetRequest, Seeds
from marlcore.wrappers.remote.client.connection import Connection
from marlcore.wrappers.remote.client.peer import Peer
from marlcore.wrappers.remote.wire.columns import action_columns, reset_columns
from marlcore.wrappers.remote.wire.frames import Frame, FrameReader
from marlcore.wrappers.remote.wire.messages import CALL, RESET, RESULT, STEP
from marlcore.wrappers.remote.wire.values import WireError

#: A request's body and its arrays.
Payload = tuple[tuple[bytes, bytes], list[Any]]
#: A request that has been sent, and the connection that will bring its reply.
Ticket = tuple[Connection, int]


class Share:
    """`envs` on the server are `rows` of the batch. It has one step or reset under way at most."""

    def __init__(self, peer: Peer, envs: range, rows: slice) -> None:
        description = peer.description
        if len(envs) < description.num_envs and not description.ranges:
            raise NotImplementedError(
                f"the server at {peer.connection.address} steps its {description.num_envs} envs only "
                "together, so split() can cut the batch only between servers"
            )
        self.peer, self.envs, self.rows = peer, envs, rows
        self.on_server = slice(envs.start, envs.stop)
        self.ticket: Ticket | None = None  # None if the last request could not be sent
        self._actions = action_columns(description.rules, len(envs))
        self._reader = FrameReader(envs, description.formats)
        self._fits = False
        self._renews = False

    def step_payload(self, actions: Sequence[np.ndarray]) -> Payload:
        body, buffers = self._actions.write(actions)
        if body[0] or not self._fits:
            self.peer.require_fits(body, self._actions.nbytes)
            self._fits = True
        return body, buffers

    def reset_payload(self, seeds: Seeds | None, request: ResetRequest) -> Payload:
        columns = reset_columns(len(self.envs))
        seeds = seeds or [None] * len(self.envs)
        seeded = np.array([seed is not None for seed in seeds])
        values = np.array([seed or 0 for seed in seeds], "<u8")
        _, buffers = columns.write([np.ascontiguousarray(request.mask), seeded, values])
        return self.peer.packed(request.options, columns.nbytes), buffers

    def post_step(self, payload: Payload) -> None:
        self._post(STEP, payload, renews=False)

    def post_reset(self, payload: Payload, mask: np.ndarray) -> None:
        self._post(RESET, payload, renews=bool(mask.all()))

    def _post(self, kind: int, payload: Payload, renews: bool) -> None:
        peer, self._renews = self.peer, renews
        connection = peer.connection
        if connection.failure or (
            peer.any_stale and not renews and peer.stale[self.on_server].any()
        ):
            self.ticket = None
        else:
            self.ticket = connection, connection.post(kind, peer.timeout, self.envs, *payload)

    def wait(self, until: float = math.inf) -> bool:
        return self.ticket is None or self.ticket[0].wait(self.ticket[1], until)

    def discard(self) -> None:
        if self.ticket:
            self.ticket[0].take(self.ticket[1])

    def frame(self, phase: str) -> Frame:
        """After `wait`: the answer to the step or reset, or its error."""
        peer, shift = self.peer, self.rows.start
        if self.ticket is None:
            raise peer.absence(phase, shift)
        connection, request_id = self.ticket
        try:
            frame = self._reader.read(peer.reply(connection, request_id, phase, shift))
        except WireError as error:
            raise peer.lose(connection, f"its reply is refused: {error}", phase, shift) from None
        except EnvError:
            peer.mark_stale(self.on_server, True)
            raise
        if (
            self._renews
            and peer.any_stale
            and connection is peer.connection
            and not connection.failure
        ):
            peer.mark_stale(self.on_server, False)
        return frame

    def call_body(self, call: dict[str, Any]) -> tuple[bytes, bytes]:
        if call["operation"] not in self.peer.description.operations:
            raise NotImplementedError(
                f"the server at {self.peer.connection.address} does not offer {call['operation']}"
            )
        return self.peer.packed(call)

    def post_call(self, body: tuple[bytes, bytes]) -> Ticket:
        connection = self.peer.connection
        return connection, connection.post(CALL, self.peer.timeout, self.envs, body)

    def result(self, ticket: Ticket, length: int | None = None) -> Any:
        """Wait for a call's result, which must be a list if a length is given."""
        connection, request_id = ticket
        connection.wait(request_id)
        message = self.peer.reply(connection, request_id, "call", self.rows.start)
        try:
            result = message.body()
            fits = length is None or (isinstance(result, list) and len(result) == length)
            if message.kind != RESULT or not fits:
                raise WireError(f"expected a RESULT, with {length or 'any number of'} values")
        except WireError as error:
            reason = f"its reply is refused: {error}"
            raise self.peer.lose(connection, reason, "call", self.rows.start) from None
        return result
