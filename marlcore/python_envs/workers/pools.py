"""Where Python envs run: in the caller or in workers. They move requests, replies and errors."""

from __future__ import annotations

import contextlib
import math
import os
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from marlcore._ext.python_envs.signalling import Broadcast, WorkerRequest
from marlcore.engine.machine import permitted_cpus
from marlcore.errors import EnvError
from marlcore.python_envs.host import Host, Message, Reply
from marlcore.python_envs.workers import mailbox
from marlcore.python_envs.workers.process import Worker, uninterrupted
from marlcore.vector_env import even_ranges

#: The message for the host of those envs.
Messages = Callable[[range], Message]

WARN_SECONDS = 60.0
CLOSE_SECONDS = 3.0
_CHECK_SECONDS = 0.05  # how often a wait looks for dead workers and deadlines


class Job(Protocol):
    """A request to every host of some envs, which can be posted again once it has finished."""

    def post(self, messages: Messages | None = None) -> None: ...

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has finished or failed."""

    def replies(self) -> list[Reply]: ...

    def discard(self) -> None:
        """Return once it is no longer running."""


class InlineExecutor:
    def __init__(self, num_envs: int, shared_file: int) -> None:
        self.host = Host(shared_file, np.zeros(2, np.int64), owns_process=False)
        self.generation = 0

    def job(
        self, envs: range, first: int | None, limit: float | None = None, per_env: bool = False
    ) -> Job:
        return _InlineJob(self.host, envs, first)

    def revive(self, envs: range) -> Iterator[range]:
        return iter(())

    def close(self) -> None:
        self.host.close()


class _InlineJob:
    """Runs when it is waited for, so that `send` returns at once here too."""

    def __init__(self, host: Host, envs: range, first: int | None) -> None:
        self._host, self._envs = host, envs
        self._rows = (0, 0, 0) if first is None else (envs.start, envs.stop, first)
        self._message: Message | None = None
        self._reply: Reply | None = None
        self._due = False

    def post(self, messages: Messages | None = None) -> None:
        self._message, self._due = messages and messages(self._envs), True

    def wait(self, timeout: float | None = None) -> bool:
        if self._due:
            self._due, self._reply = False, _INTERRUPTED
            self._reply = self._host.serve(self._message, *self._rows)
        return True

    def replies(self) -> list[Reply]:
        return [] if self._reply is None else [self._reply]

    def discard(self) -> None:
        self._due = False


_INTERRUPTED = Reply(failures=[EnvError("it was interrupted in the calling process; call reset()")])


class ProcessExecutor:
    """`impatient` ends a wait at the first failure, without the other workers."""

    def __init__(self, num_envs: int, num_workers: int, shared_file: int, impatient: bool) -> None:
        self._shared_file, self.impatient = shared_file, impatient
        self.pid = os.getpid()
        self.spare_cpu = num_workers < permitted_cpus()
        self.workers: list[Worker] = []
        #: Rises when a worker is replaced, after which jobs must be made again.
        self.generation = 0
        try:
            for envs in even_ranges(num_envs, num_workers):
                with uninterrupted():
                    self.workers.append(Worker(envs, shared_file))
        except BaseException:
            self.close()
            raise

    def job(
        self, envs: range, first: int | None, limit: float | None = None, per_env: bool = False
    ) -> Job:
        """Runs `envs` as rows of the call that starts at `first`; with None, only takes messages.

        A worker is killed after `limit` seconds; with `per_env`, that long on one env.
        """
        return _ProcessJob(self, envs, first, limit, per_env)

    def revive(self, envs: range) -> Iterator[range]:
        """Replace the dead workers of `envs`, and yield the envs of each new, empty one."""
        for index, worker in enumerate(self.workers):
            if _overlap(worker.envs, envs) and worker.is_gone():
                self.workers[index] = Worker(worker.envs, self._shared_file)
                self.generation += 1
                yield worker.envs

    def close(self) -> None:
        if os.getpid() != self.pid:
            return  # a forked child does not own them
        try:
            for worker in self.workers:
                worker.hang_up()
            deadline = time.monotonic() + CLOSE_SECONDS
            for worker in self.workers:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    worker.process.wait(max(0, deadline - time.monotonic()))
        finally:
            with uninterrupted():
                for worker in self.workers:
                    worker.kill("the batch was closed")


def _overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


class _ProcessJob:
    def __init__(
        self,
        executor: ProcessExecutor,
        envs: range,
        first: int | None,
        limit: float | None,
        per_env: bool,
    ) -> None:
        self._executor, self._limit, self._per_env = executor, limit, per_env
        self._runs = first is not None
        self._shares: list[tuple[Worker, int, range, WorkerRequest]] = []
        for worker in executor.workers:
            if own := _overlap(worker.envs, envs):
                key = worker.message_key if first is None else own.start - worker.envs.start
                rows = (0, 0, 0) if first is None else (own.start, own.stop, first)
                self._shares.append((worker, key, own, WorkerRequest(worker.channel, key, *rows)))
        self._broadcast = Broadcast([request for *_, request in self._shares], executor.spare_cpu)
        self._smooth = False  # finished without any worker being looked at
        self._warned_at = 0.0
        self._positions: dict[int, tuple[object, float]] = {}

    def post(self, messages: Messages | None = None) -> None:
        if os.getpid() != self._executor.pid:
            raise RuntimeError("a batch with workers cannot be used in a forked child process")
        if messages is not None:
            if not self._runs:
                self.discard()  # an interrupted message may still hold the key
            try:
                packed = [mailbox.pack(messages(own)) for _, _, own, _ in self._shares]
            except Exception as error:
                raise TypeError(f"this cannot be sent to a worker process: {error}") from error
            for (worker, key, _, request), data in zip(self._shares, packed, strict=True):
                if worker.ending is None:
                    request.message_bytes = mailbox.write(worker.mail.descriptor, key, data)
        self._smooth, self._warned_at = False, 0.0
        self._broadcast.post()

    def wait(self, timeout: float | None = None) -> bool:
        if self._broadcast.wait(
            _CHECK_SECONDS if timeout is None else min(timeout, _CHECK_SECONDS)
        ):
            self._smooth = True
            return True
        deadline = math.inf if timeout is None else time.monotonic() + timeout - _CHECK_SECONDS
        while self._look():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            if not self._broadcast.wait(min(left, _CHECK_SECONDS)):
                time.sleep(0.001)  # the wait returns at once while a dying worker is being reaped
        return True

    def _busy(self) -> list[Worker]:
        return [
            w for w, key, _, _ in self._shares if not (w.channel.is_finished(key) or w.is_gone())
        ]

    def _look(self) -> bool:
        """Enforce the limit, and return whether there is more to wait for."""
        age = self._broadcast.age()
        for worker in self._busy():
            since = 0.0
            if self._per_env:
                position, since = self._positions.get(id(worker), (None, 0.0))
                if position != worker.position():
                    self._positions[id(worker)] = worker.position(), (since := age)
            if self._limit is not None and age - since > self._limit:
                worker.kill(f"it timed out after {self._limit:g} s, and its worker was killed")
            elif self._limit is None and age - max(since, self._warned_at) > WARN_SECONDS:
                self._warned_at, (env, phase) = age, worker.position()
                awaited = "a worker" if env is None else f"env {env} in {phase}"
                warnings.warn(
                    f"still waiting after {age:.0f} s for {awaited}; vectorize(timeout=...) sets "
                    "a deadline",
                    RuntimeWarning,
                    stacklevel=2,
                )
        if not self._busy():
            return False
        return not (
            self._runs and self._executor.impatient and any(r.failures for r in self.replies())
        )

    def replies(self) -> list[Reply]:
        if self._smooth and not self._broadcast.has_replies():
            return []
        replies = []
        for worker, key, own, _ in self._shares:
            if worker.ending is not None:
                reason, env, phase = worker.ending
                failure = EnvError(reason, own.start if env is None else env, phase)
                replies.append(Reply(failures=[failure], lost=own))
            elif worker.channel.is_finished(key) and (nbytes := worker.channel.reply_bytes(key)):
                replies.append(mailbox.read(worker.mail.descriptor, key, nbytes))
        return replies

    def discard(self) -> None:
        deadline = time.monotonic() + CLOSE_SECONDS
        while (busy := self._busy()) and time.monotonic() < deadline:
            time.sleep(0.001)
        for worker in busy:
            worker.kill("its worker was killed, as it was stuck in a call that had been abandoned")
