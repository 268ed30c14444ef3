"""The other processes of a run: starting them, giving them orders, and learning how they end."""

from __future__ import annotations

import contextlib
import linecache
import os
import pickle
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch

from marlcore._ext.learning.peers import PLACE_BYTES, Exchange
from marlcore._ext.python_envs.signalling import die_with_parent
from marlcore.layout.buffers import SharedFile, map_block
from marlcore.python_envs.workers.main import leave_signals_to_the_caller
from marlcore.python_envs.workers.process import Fork, how_it_ended, spawn, uninterrupted
from marlcore.python_envs.workers.shipping import by_name, by_value
from marlcore.python_envs.workers.surroundings import Surroundings
from marlcore.training.peers import Peers

_MAX_MESSAGE_BYTES = 1 << 40
_CLOSING_SECONDS = 10  # that a process has to close its envs


class Link:
    """A follower's end: it takes the leader's orders, and may answer them."""

    def __init__(self, peers: Peers, connection: Connection) -> None:
        self.peers, self._connection = peers, connection

    def orders(self) -> Iterator[int]:
        """Each order in turn, until the run is over."""
        while order := int(self.peers.sum(0)):
            yield order

    def answer(self, value: Any) -> None:
        self._connection.send_bytes(by_name(value, _MAX_MESSAGE_BYTES))


class _Failure:
    """What a follower raised. An exception that cannot be pickled travels as its text."""

    def __init__(self, error: BaseException) -> None:
        self.text, self.data = "".join(traceback.format_exception(error)), None
        with contextlib.suppress(Exception):
            self.data = by_name(error, _MAX_MESSAGE_BYTES)

    def error(self, rank: int) -> BaseException:
        error: BaseException = RuntimeError(self.text.splitlines()[-1])
        with contextlib.suppress(Exception):
            found = pickle.loads(self.data or b"")
            error = found if isinstance(found, Exception) else error
        error.add_note(f"It was raised in process {rank} of the run:\n{self.text}")
        return error


class Team:
    """The leader's end. It starts `size - 1` followers, each of which calls `work` with its link.

    Attributes:
        peers: The leader's own.
    """

    def __init__(self, size: int, work: Callable[[Link], None]) -> None:
        self.peers, self._followers = Peers(), list[tuple[Any, Connection]]()
        if size == 1:
            return
        message = b"" if can_fork() else shipped(work)
        try:
            with contextlib.closing(SharedFile()) as memory:
                memory.reserve(size * PLACE_BYTES)
                exchange = Exchange(memory.map(0, size * PLACE_BYTES), 0, size, self._watch)
                self.peers = Peers(0, size, exchange.sum)
                for rank in range(1, size):
                    self._start(memory.descriptor, rank, size, None if message else work)
            for _, connection in self._followers if message else ():
                connection.send_bytes(message)
        except BaseException:
            self.close()
            raise

    def order(self, order: int) -> None:
        """Have every follower take up that order, which is not 0."""
        self.peers.sum(order)

    def answers(self) -> list[Any]:
        """Wait for each follower's answer to the last order."""
        return [self._receive(rank) for rank in range(1, len(self._followers) + 1)]

    def dismiss(self) -> None:
        """Let the followers close their envs and exit."""
        self.peers.sum(0)
        deadline = time.monotonic() + _CLOSING_SECONDS
        for _, connection in self._followers:
            connection.poll(max(deadline - time.monotonic(), 0))

    @uninterrupted()
    def close(self) -> None:
        """End the followers, whatever they are doing."""
        while self._followers:
            process, connection = self._followers.pop()
            if process.poll() is None:
                os.kill(process.pid, signal.SIGKILL)
            process.wait()
            connection.close()

    @uninterrupted()
    def _start(
        self, memory: int, rank: int, size: int, work: Callable[[Link], None] | None
    ) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = os.getpid(), theirs.fileno(), memory, rank, size
            if work is None:
                process: Any = spawn(__name__, arguments, (theirs.fileno(), memory))
            else:
                process = Fork(partial(main, *arguments, work))
        self._followers.append((process, Connection(ours.detach())))

    def _watch(self) -> None:
        """Raise if a follower has failed. It is called while the leader waits for a sum."""
        for rank, (process, connection) in enumerate(self._followers, 1):
            if connection.poll() or process.poll() is not None:
                self._receive(rank)
                raise RuntimeError(f"process {rank} of the run has left the others' order of sums")

    def _receive(self, rank: int) -> Any:
        process, connection = self._followers[rank - 1]
        try:
            while not connection.poll(0.2):  # what it started may keep its socket open
                if process.poll() is not None and not connection.poll():
                    raise EOFError
            answer = pickle.loads(connection.recv_bytes())
        except (EOFError, OSError):
            process.wait()
            ending = how_it_ended(process.returncode)
            raise RuntimeError(f"process {rank} of the run (pid {process.pid}) {ending}") from None
        if isinstance(answer, _Failure):
            raise answer.error(rank)
        return answer


def can_fork() -> bool:
    """A fork starts at once and has all of a script. macOS and accelerators do not survive one."""
    return sys.platform == "linux" and not torch.accelerator.is_available()


def shipped(work: Callable[..., Any]) -> bytes:
    """The work, and what a fresh interpreter needs to read it: a notebook's cells, for one."""
    cells = {name: lines for name, lines in linecache.cache.items() if lines[1:2] == (None,)}
    try:
        parts = Surroundings.of_this_process(), cells, by_value(work, _MAX_MESSAGE_BYTES)
    except Exception as error:
        raise TypeError(
            f"the run cannot be sent to other processes: {error}. Pass processes=1"
        ) from error
    return pickle.dumps(parts)


def unshipped(message: bytes) -> Any:
    """The work that `shipped` was given."""
    surroundings, cells, work = pickle.loads(message)
    surroundings.install()
    linecache.cache.update(cells)
    return pickle.loads(work)


def main(parent: int, descriptor: int, memory: int, rank: int, size: int, work: Any = None) -> None:
    """A follower's life. One that is forked has its `work` already."""
    die_with_parent(parent)
    leave_signals_to_the_caller()
    connection = Connection(os.dup(descriptor))
    exchange = Exchange(map_block(memory, 0, size * PLACE_BYTES), rank, size, lambda: None)
    link = Link(Peers(rank, size, exchange.sum), connection)
    try:
        (work or unshipped(connection.recv_bytes()))(link)
        sys.stdout.flush()
        link.answer(None)
    except BaseException as error:
        link.answer(_Failure(error))
