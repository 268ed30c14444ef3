"""The requests for one range of a server's envs, and their replies."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from marlcore import EnvError
from marlcore.engine.seeding import DerivedSeed, Seeds
from marlcore.engine.vector_env import ResetRequest
from marlcore.wrappers.remote.client.connection import Connection
from marlcore.wrappers.remote.client.peer import Peer
from marlcore.wrappers.remote.wire.columns import DERIVED, STOPPED, action_columns, reset_columns
from marlcore.wrappers.remote.wire.frames import Frame, FrameReader
from marlcore.wrappers.remote.wire.messages import CALL, RESET, RESULT, STEP
from marlcore.wrappers.remote.wire.values import WireError

#: A request's body and its arrays.
Payload = tuple[tuple[bytes, bytes], list[Any]]


class Requests:
    """At most one step or reset is under way at a time.

    Attributes:
        awaited: The connection that will bring its reply, and its id; None if it was not sent.
    """

    def __init__(self, peer: Peer, envs: range) -> None:
        description = peer.description
        if len(envs) < description.num_envs and not description.ranges:
            raise NotImplementedError(
                f"the server at {peer.connection.address} steps its {description.num_envs} envs "
                "only together, so split() can cut the batch only between servers"
            )
        self.peer, self.envs = peer, envs
        self.on_server = slice(envs.start, envs.stop)
        self.awaited: tuple[Connection, int] | None = None
        self._actions = action_columns(description.rules, len(envs))
        self._reader = FrameReader(envs, description.formats)
        self._fits = False
        self._renews = False

    def step_payload(self, actions: list[np.ndarray]) -> Payload:
        body, buffers = self._actions.write(actions)
        if body[0] or not self._fits:
            self.peer.require_fits(body, self._actions.nbytes)
            self._fits = True
        return body, buffers

    def reset_payload(self, seeds: Seeds | None, request: ResetRequest) -> Payload:
        columns, is_extended = reset_columns(len(self.envs)), self.peer.description.reset_codes
        seeds = seeds or [None] * len(self.envs)
        chosen = request.mask.astype(np.uint8)
        seeded = np.array([seed is not None for seed in seeds], np.uint8)
        if is_extended:
            seeded[[type(seed) is DerivedSeed for seed in seeds]] = DERIVED
        if request.stop is not None:
            if not is_extended:
                raise NotImplementedError(
                    f"the server at {self.peer.connection.address} cannot hold an env that "
                    'a wrapper has ended; serve it with autoreset="same_step", or upgrade it'
                )
            chosen[request.stop] = STOPPED
        _, buffers = columns.write([chosen, seeded, np.array([s or 0 for s in seeds], "<u8")])
        return self.peer.packed(request.options, columns.nbytes), buffers

    def post_step(self, payload: Payload) -> None:
        self._post(STEP, payload, renews=False)

    def post_reset(self, payload: Payload, mask: np.ndarray) -> None:
        self._post(RESET, payload, renews=bool(mask.all()))

    def _post(self, kind: int, payload: Payload, renews: bool) -> None:
        peer, connection, self._renews = self.peer, self.peer.connection, renews
        is_stale = peer.any_stale and not renews and peer.stale[self.on_server].any()
        if connection.failure or is_stale:
            self.awaited = None
        else:
            self.awaited = connection, connection.post(kind, peer.timeout, self.envs, *payload)

    def wait(self, until: float = math.inf) -> bool:
        return self.awaited is None or self.awaited[0].wait(self.awaited[1], until)

    def discard(self) -> None:
        if self.awaited:
            self.awaited[0].take(self.awaited[1])

    def frame(self, phase: str) -> Frame:
        """After `wait`, return the answer to the step or reset, or raise its error."""
        peer = self.peer
        if self.awaited is None:
            raise peer.absence(phase)
        connection, request_id = self.awaited
        try:
            frame = self._reader.read(peer.reply(connection, request_id, phase))
        except WireError as error:
            raise peer.lose(connection, f"its reply is refused: {error}", phase) from None
        except EnvError:
            peer.mark_stale(self.on_server, True)
            raise
        is_current = connection is peer.connection and not connection.failure
        if self._renews and peer.any_stale and is_current:
            peer.mark_stale(self.on_server, False)
        return frame

    def call_body(self, call: dict[str, Any]) -> tuple[bytes, bytes]:
        if call["operation"] not in self.peer.description.operations:
            raise NotImplementedError(
                f"the server at {self.peer.connection.address} does not offer {call['operation']}"
            )
        return self.peer.packed(call)

    def call(self, body: tuple[bytes, bytes], length: int | None = None) -> Any:
        """Make a CALL and return its result, which must be a list if a length is given."""
        connection = self.peer.connection
        connection.wait(request_id := connection.post(CALL, self.peer.timeout, self.envs, body))
        message = self.peer.reply(connection, request_id, "call")
        try:
            result = message.body()
            fits = length is None or (isinstance(result, list) and len(result) == length)
            if message.kind != RESULT or not fits:
                raise WireError(f"expected a RESULT, with {length or 'any number of'} values")
        except WireError as error:
            raise self.peer.lose(connection, f"its reply is refused: {error}", "call") from None
        return result
