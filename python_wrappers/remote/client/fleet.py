"""The servers behind one batch, shared by it and its parts."""

from __future__ import annotations

import os
import resource
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import zmq

from marlcore.machine import permitted_cpus
from marlcore.wrappers.remote.client.peer import Location, Peer
from marlcore.wrappers.remote.client.recovery import Recovery
from marlcore.wrappers.remote.wire.security import Keys

MAX_SERVERS = 4096
#: The TCP connection, and what wakes each of its three ZeroMQ sockets: on macOS, a pair each.
_DESCRIPTORS_PER_SERVER = 4 if sys.platform == "linux" else 7
_SPARE_DESCRIPTORS = 64  # for ZeroMQ's threads, reconnections and the caller's own files
_SOCKETS_PER_SERVER = 9  # three for each connection: one in use, one being tried and one closing


class Fleet:
    """Owns the sockets. `recoveries` has an entry for each peer with `on_error="restart"`."""

    def __init__(
        self,
        locations: Sequence[Location],
        keys: Keys | None,
        timeout: float | None,
        max_restarts: int | None,
        on_close: Callable[[], object] | None = None,
    ) -> None:
        _require_descriptors(len(locations))
        self.pid = os.getpid()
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
                    first, other = (one.connection.address for one in (self.peers[0], peer))
                    raise ValueError(f"the servers at {first} and {other} differ in {difference}")
        except BaseException:
            self.close()
            raise
        self._max_restarts = max_restarts or 0
        self.recoveries = {p: Recovery(p, max_restarts) for p in self.peers if max_restarts}

    def all_lost(self) -> bool:
        return all(peer.connection.failure for peer in self.peers)

    def await_any(self, phase: str) -> None:
        """With every server down there is nothing to carry on with: wait for one, or raise."""
        until = time.monotonic() + self._max_restarts * self.peers[0].timeout
        while self.all_lost():
            if time.monotonic() >= until:
                raise self.peers[0].absence(phase)
            any(peer.reconnect(0.05 / len(self.peers)) for peer in self.peers)


def _require_descriptors(servers: int) -> None:
    """Raise the process's own limit on open files as far as these servers need, if it may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = len(os.listdir("/dev/fd")) + _SPARE_DESCRIPTORS + _DESCRIPTORS_PER_SERVER * servers
    if soft == resource.RLIM_INFINITY or needed <= soft:
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    except (ValueError, OSError):
        raise OSError(
            f"{servers} servers need room for {needed} open files, but the limit is {hard}. Raise "
            "it with `ulimit -n`, or put more envs on each server"
        ) from None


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
