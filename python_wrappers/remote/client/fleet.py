"""The servers behind one batch, shared by it and its parts."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import accumulate

import numpy as np
import zmq

from marlcore.toolkit.sources import permitted_cpus
from marlcore.wrappers.remote.client.peer import Location, Peer
from marlcore.wrappers.remote.client.recovery import Recovery
from marlcore.wrappers.remote.client.share import Share
from marlcore.wrappers.remote.wire.security import Keys

MAX_SERVERS = 4096
_SOCKETS_PER_SERVER = 9  # three for each connection: one in use, one being tried and one closing


class Fleet:
    """Envs are numbered across the servers, in order.

    Attributes:
        active: Of the last frames, in arrays that the caller never sees.
        masks: Likewise for each cohort, once a frame has shown masks.
        recoveries: One for each peer with `on_error="restart"`, and otherwise empty.
    """

    def __init__(
        self,
        locations: Sequence[Location],
        keys: Keys | None,
        timeout: float | None,
        max_restarts: int | None,
        on_close: Callable[[], object] | None = None,
    ) -> None:
        context = zmq.Context(io_threads=max(1, min(len(locations), permitted_cpus() // 2)))
        context.set(zmq.MAX_SOCKETS, 64 + _SOCKETS_PER_SERVER * len(locations))
        self.peers: list[Peer] = []
        self.close = weakref.finalize(self, _close, os.getpid(), context, self.peers, on_close)
        try:
            for location in locations:
                self.peers.append(Peer(context, location, keys, timeout))
            for peer in self.peers:
                peer.finish_handshake()
                if difference := self.peers[0].description.difference(peer.description):
                    raise ValueError(
                        f"the servers at {self.peers[0].connection.address} and {peer.connection.address} "
                        f"differ in {difference}"
                    )
        except BaseException:
            self.close()
            raise
        self.description = self.peers[0].description
        self.attributes = dict(self.description.attributes)
        for name in ("max_episode_steps", "noop_action", "render_mode"):
            if len({repr(peer.description.attributes[name]) for peer in self.peers}) > 1:
                self.attributes[name] = None
        self._starts = list(accumulate((p.description.num_envs for p in self.peers), initial=0))
        self.num_envs = self._starts[-1]
        self.active = np.zeros((self.num_envs, len(self.attributes["agents"])), bool)
        self.masks: list[np.ndarray | None] | None = None
        self._max_restarts = max_restarts or 0
        self.recoveries = {p: Recovery(p, max_restarts) for p in self.peers if max_restarts}

    def shares(self, envs: range) -> list[Share]:
        shares = []
        for peer, start in zip(self.peers, self._starts, strict=False):
            first, stop = max(envs.start, start), min(envs.stop, start + peer.description.num_envs)
            if first < stop:
                rows = slice(first - envs.start, stop - envs.start)
                shares.append(Share(peer, range(first - start, stop - start), rows))
        return shares

    def await_any(self, phase: str) -> None:
        """With every server down there is nothing to carry on with: wait for one, or raise."""
        until = time.monotonic() + self._max_restarts * self.peers[0].timeout
        while all(peer.connection.failure for peer in self.peers):
            if time.monotonic() >= until:
                raise self.peers[0].absence(phase, 0)
            any(peer.reconnect(0.05 / len(self.peers)) for peer in self.peers)


def _close(
    owner: int, context: zmq.Context, peers: list[Peer], on_close: Callable[[], object] | None
) -> None:
    if os.getpid() != owner:  # a forked child has none of the context's threads
        return
    with ExitStack() as stack:
        if on_close:
            stack.callback(on_close)
        stack.callback(context.destroy)
        for peer in peers:
            stack.callback(peer.close)
