"""Sends requests to the hosts of a batch's envs, and brings back their replies and errors."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from marlcore._ext.python_envs.signalling import Broadcast, WorkerRequest
from marlcore.engine.vector_env import even_ranges
from marlcore.errors import EnvError
from marlcore.machine import permitted_cpus
from marlcore.python_envs.host import FORK_ADVICE, BatchPlan, Host, HostCall, Reply
from marlcore.python_envs.workers import mailbox
from marlcore.python_envs.workers.process import Worker, uninterrupted

#: Gives the call for the host of those envs.
HostCalls = Callable[[range], HostCall]

WARN_SECONDS = 60.0
#: How long a worker may stay in one env's step, and in one env's `close`, once it is to end.
CLOSE_SECONDS, ENV_CLOSE_SECONDS = 3.0, 60.0
_CHECK_SECONDS = 0.05  # how often a wait looks for dead workers and deadlines


class Job(Protocol):
    """A request to every host of some envs, which can be posted again once it has finished."""

    def post(self, calls: HostCalls | None = None) -> None: ...

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has finished or failed."""

    def replies(self) -> list[Reply]: ...

    def discard(self) -> None:
        """Return once it is no longer running."""


class HostPool:
    """The hosts of one batch: its workers in order, and then the caller if it takes a share.

    Attributes:
        generation: Rises when a worker is replaced, after which jobs must be made again.
    """

    def __init__(
        self, plan: BatchPlan, num_workers: int, caller_hosts: bool, memory: Any, forks: bool
    ) -> None:
        self.pid, self.generation, self.forks = os.getpid(), 0, forks
        self.spare_cpu = num_workers < permitted_cpus()
        self.impatient = not plan.carry_on  # a wait then ends at the first failure
        self.workers: list[Worker] = []
        self._plan, self._memory = plan, memory
        shares = even_ranges(len(plan.recipes), num_workers + caller_hosts)
        self._own_envs = shares.pop() if caller_hosts else range(0)
        self._own_host = Host(memory.map, np.zeros(2, np.int64), owns_process=False)
        self._own_host.load(plan)
        try:
            for envs in shares:
                with uninterrupted():
                    self.workers.append(self._start(envs))
        except BaseException:
            self.close()
            raise

    def _start(self, envs: range) -> Worker:
        return Worker(envs, self._memory.descriptor, self._plan if self.forks else None)

    def job(self, envs: range, first: int | None, limit: float | None = None) -> Job:
        """Run `envs` as rows of the step that starts at env `first`. With None, only make calls.

        A worker is killed once it has spent `limit` seconds on one env.
        """
        local_envs = _overlap(envs, self._own_envs)
        if len(local_envs) == len(envs):
            return _InlineJob(self._own_host, local_envs, first)
        theirs = _ProcessJob(self, envs, first, limit)
        return (
            _JointJob(theirs, _InlineJob(self._own_host, local_envs, first))
            if local_envs
            else theirs
        )

    def revive(self, envs: range) -> Iterator[range]:
        """Replace the dead workers of `envs`, and yield the envs of each new, empty one."""
        for index, worker in enumerate(self.workers):
            if _overlap(worker.envs, envs) and os.getpid() == self.pid and worker.is_gone():
                self.workers[index] = self._start(worker.envs)
                self.generation += 1
                yield worker.envs

    def close(self) -> None:
        if os.getpid() != self.pid:
            return  # a forked child does not own the envs
        try:
            for worker in self.workers:
                worker.hang_up()
            self._own_host.close()
        finally:
            try:
                self._let_workers_finish()
            finally:
                with uninterrupted():
                    for worker in self.workers:
                        worker.kill("the batch was closed")

    def _let_workers_finish(self) -> None:
        """Wait while their envs make progress, since closing one may save a video or a replay."""
        waiting, pause = [worker for worker in self.workers if worker.ending is None], 0.0005
        while waiting := [worker for worker in waiting if worker.exit_code() is None]:
            for worker in list(waiting):
                env, phase = worker.position()
                limit = ENV_CLOSE_SECONDS if phase == "close" else CLOSE_SECONDS
                if worker.seconds_in_place() > limit:
                    waiting.remove(worker)
                    if env is not None:
                        warnings.warn(
                            f"env {env} was stuck in {phase} for {limit:g} s, so its worker is "
                            f"killed, and envs {worker.envs.start} to {worker.envs.stop - 1} may "
                            "not all have been closed",
                            RuntimeWarning,
                            stacklevel=2,
                        )
            time.sleep(pause := min(1.2 * pause, _CHECK_SECONDS))


class _JointJob:
    """The workers step their envs while the caller steps its own."""

    def __init__(self, theirs: Job, inline: Job) -> None:
        self._theirs, self._inline = theirs, inline

    def post(self, calls: HostCalls | None = None) -> None:
        self._theirs.post(calls)
        self._inline.post(calls)

    def wait(self, timeout: float | None = None) -> bool:
        return self._inline.wait() and self._theirs.wait(timeout)

    def replies(self) -> list[Reply]:
        return self._theirs.replies() + self._inline.replies()

    def discard(self) -> None:
        self._inline.discard()
        self._theirs.discard()


class _InlineJob:
    """Runs when it is waited for, so that `send` returns at once here too."""

    def __init__(self, host: Host, envs: range, first: int | None) -> None:
        self._host, self._envs = host, envs
        self._rows = (0, 0, 0) if first is None else (envs.start, envs.stop, first)
        self._call: HostCall | None = None
        self._reply: Reply | None = None
        self._due = False

    def post(self, calls: HostCalls | None = None) -> None:
        self._call, self._due = calls and calls(self._envs), True

    def wait(self, timeout: float | None = None) -> bool:
        if self._due:
            self._due, self._reply = False, _INTERRUPTED
            self._reply = self._host.serve(self._call, *self._rows)
        return True

    def replies(self) -> list[Reply]:
        return [] if self._reply is None else [self._reply]

    def discard(self) -> None:
        self._due = False


_INTERRUPTED = Reply(failures=[EnvError("it was interrupted in the calling process; call reset()")])


def _overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


class _ProcessJob:
    def __init__(self, pool: HostPool, envs: range, first: int | None, limit: float | None) -> None:
        self._pool, self._limit = pool, limit
        self._runs = first is not None
        self._shares: list[tuple[Worker, int, range, WorkerRequest]] = []
        for worker in pool.workers:
            if hosted := _overlap(worker.envs, envs):
                key = worker.message_key if first is None else hosted.start - worker.envs.start
                rows = (0, 0, 0) if first is None else (hosted.start, hosted.stop, first)
                self._shares.append(
                    (worker, key, hosted, WorkerRequest(worker.channel, key, *rows))
                )
        self._broadcast = Broadcast([request for *_, request in self._shares], pool.spare_cpu)
        self._smooth = False  # finished without any worker being looked at
        self._warned_at = 0.0

    def post(self, calls: HostCalls | None = None) -> None:
        if os.getpid() != self._pool.pid:
            raise RuntimeError("a batch with workers cannot be used in a forked child process")
        if calls is not None:
            if not self._runs:
                self.discard()  # an interrupted message may still hold the key
            try:
                packed = [
                    mailbox.pack(calls(hosted), self._pool.forks)
                    for _, _, hosted, _ in self._shares
                ]
            except Exception as error:
                raise TypeError(
                    f"this cannot be sent to a worker process: {error}. {FORK_ADVICE}"
                ) from error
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
        for worker in self._busy():
            seconds = worker.seconds_in_place()
            if self._limit is not None and seconds > self._limit:
                worker.kill(f"it timed out after {self._limit:g} s, and its worker was killed")
            elif self._limit is None and seconds - self._warned_at > WARN_SECONDS:
                self._warned_at, (env, phase) = seconds, worker.position()
                awaited = "a worker" if env is None else f"env {env} in {phase}"
                warnings.warn(
                    f"still waiting after {seconds:.0f} s for {awaited}; vectorize(timeout=...) "
                    "sets a deadline",
                    RuntimeWarning,
                    stacklevel=2,
                )
        if not self._busy():
            return False
        return not (self._runs and self._pool.impatient and any(r.failures for r in self.replies()))

    def replies(self) -> list[Reply]:
        if self._smooth and not self._broadcast.has_replies():
            return []
        replies = []
        for worker, key, hosted, _ in self._shares:
            if worker.ending is not None:
                reason, env, phase = worker.ending
                failure = EnvError(reason, hosted.start if env is None else env, phase)
                replies.append(Reply(failures=[failure], lost=hosted))
            elif worker.channel.is_finished(key) and (nbytes := worker.channel.reply_bytes(key)):
                replies.append(mailbox.read(worker.mail.descriptor, key, nbytes))
        return replies

    def discard(self) -> None:
        deadline = time.monotonic() + CLOSE_SECONDS
        while (busy := self._busy()) and time.monotonic() < deadline:
            time.sleep(0.001)
        for worker in busy:
            worker.kill("its worker was killed, as it was stuck in a call that had been abandoned")
