"""Replaces the Python envs and the workers that fail. The Runner writes their rows as crashes."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from marlcore._ext.runner import REBUILT
from marlcore.engine.seeding import restart_seed
from marlcore.errors import EnvError
from marlcore.python_envs.host import Host, Reply
from marlcore.python_envs.supervisor import Supervisor
from marlcore.python_envs.workers.pools import HostCalls
from marlcore.python_envs.workers.process import uninterrupted

#: For each env that a call resets: its seed and its options, either of which may be None.
Resets = Mapping[int, tuple[int | None, Any]]


def priming(resets: Resets) -> HostCalls:
    """The calls that give each host the seeds and options of its envs."""
    return lambda own: partial(Host.prime, resets={e: resets[e] for e in own if e in resets})


class Recovery:
    """Shared by a batch and its parts. Envs are numbered as in the whole batch.

    Attributes:
        restarts: How often each env has been rebuilt since it was last given a seed.
        streaks: Each env's failures since its last real transition.
    """

    def __init__(self, supervisor: Supervisor, max_restarts: int) -> None:
        self._supervisor, self._max_restarts = supervisor, max_restarts
        self.restarts, self.streaks = np.zeros((2, len(supervisor.envs)), np.int64)
        self._broken: dict[int, EnvError] = {}  # envs that must be built again, with the reason
        self._unbriefed: list[range] = []  # the envs of workers that know nothing of the batch yet
        self._last_objects: dict[int, list[Any]] = {}  # by env: the ragged leaves of its last frame

    def survive(self, replies: list[Reply], envs: range, resets: Resets) -> list[Reply]:
        """Raise for the envs that failed in a call, or rebuild them and run their rows again."""
        supervisor = self._supervisor
        failed = self._note_failures(replies, envs)
        while failed:
            if not supervisor.plan.carry_on:
                raise next(iter(failed.values()))
            seeds = self._restart(failed, envs)
            replies = [reply.without(failed) for reply in replies]
            retried: list[Reply] = []
            for run in _runs(sorted(failed)):
                supervisor.block.rows("command", run)[:] |= REBUILT
                job = supervisor.pool.job(run, envs.start, supervisor.timeout)
                job.post(priming({e: (seeds[e], resets.get(e, (None, None))[1]) for e in run}))
                job.wait()
                retried += job.replies()
            failed = self._note_failures(retried, envs)
            replies += retried
        return replies

    def repeat_objects(
        self, live: dict[int, list[Any]], final: dict[int, list[Any]], envs: range
    ) -> None:
        """Give crashed envs the ragged leaves of their last frame, which the block cannot keep."""
        crashed = self._supervisor.block.rows("command", envs) & REBUILT
        for env in (np.flatnonzero(crashed) + envs.start).tolist():
            final.setdefault(env, self._last_objects.get(env, []))
        for env in envs:  # one that is lost stays at its last frame until it is reset
            self._last_objects[env] = live.setdefault(env, self._last_objects.get(env, []))

    def rebuild(self, envs: range) -> None:
        """Replace the dead workers and the broken envs among `envs`."""
        self._revive(envs)
        while self._unbriefed:
            hosted = self._unbriefed[-1]
            self._revive(hosted)
            self._supervisor.brief(hosted)
            self._unbriefed = [other for other in self._unbriefed if other != hosted]
        if broken := [env for env in self._broken if env in envs]:
            self._supervisor.build(broken)
            for env in broken:
                del self._broken[env]

    def _note_failures(self, replies: list[Reply], envs: range) -> dict[int, EnvError]:
        """Mark the envs that those replies report as broken, and return them with the reasons."""
        failed = {}
        for reply in replies:
            for failure in reply.failures:
                self._supervisor.explain(failure)
                whole = reply.lost or (envs if failure.env_index is None else None)
                for env in whole or [failure.env_index]:
                    assert env is not None
                    failed[env] = self._broken.setdefault(env, failure)
        return failed

    @uninterrupted()
    def _revive(self, envs: range) -> None:
        for hosted in self._supervisor.pool.revive(envs):
            self._unbriefed.append(hosted)
            for env in hosted:
                self._broken.setdefault(env, EnvError("it was lost with its worker", env))

    def _restart(self, failed: dict[int, EnvError], envs: range) -> dict[int, int | None]:
        """Rebuild the failed envs and return their new seeds, or raise once patience runs out."""
        errors = list({id(error): error for error in failed.values()}.values())
        indices = list(failed)
        while True:
            self.streaks[indices] += 1
            if self.streaks[indices].max() >= self._max_restarts:
                error = failed[max(indices, key=self.streaks.__getitem__)]
                error = error if len(errors) > 1 else errors[0]
                error.args = (f"{error.args[0]} ({self._max_restarts} failures in a row)",)
                self.streaks[indices] = 0
                raise error
            for error in errors:
                warnings.warn(
                    f"restarting: {str(error).splitlines()[0]}", RuntimeWarning, stacklevel=2
                )
            try:
                self.rebuild(envs)
                break
            except EnvError as error:
                errors = [error]
        self.restarts[indices] += 1
        seeds = self._supervisor.seeds
        return {env: restart_seed(seeds[env], int(self.restarts[env])) for env in indices}


def _runs(envs: list[int]) -> list[range]:
    """Turn sorted indices into ranges of consecutive ones."""
    runs: list[range] = []
    for env in envs:
        joins = runs and runs[-1].stop == env
        runs.append(range(runs.pop().start if joins else env, env + 1))
    return runs
