"""Builds the Python envs of one batch, learns what they are like, and rebuilds those that fail."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from marlcore.engine.block_batch import Block
from marlcore.engine.seeding import restart_seed
from marlcore.errors import EnvError
from marlcore.layout.buffers import SharedFile, map_block
from marlcore.layout.columns import Layout
from marlcore.layout.spaces import mask_parts
from marlcore.layout.spec import Spec
from marlcore.python_envs.host import BatchPlan, FrameExtras, Reply, require_alike
from marlcore.python_envs.info_store import InfoStore
from marlcore.python_envs.protocols import EnvFacts
from marlcore.python_envs.workers.pools import InlineExecutor, Messages, ProcessExecutor
from marlcore.python_envs.workers.process import uninterrupted

#: A timeout meant for steps would not let an interpreter start, or an env import its libraries.
MIN_START_SECONDS = 60.0
MIN_BUILD_SECONDS = 5.0


class Supervisor:
    """Shared by a batch and its parts. Envs are numbered as in the whole batch."""

    def __init__(
        self,
        plan: BatchPlan,
        layout: str,
        num_workers: int,
        timeout: float | None,
        max_restarts: int,
    ) -> None:
        self.plan, self.timeout, self._max_restarts = plan, timeout, max_restarts
        self.envs = range(count := len(plan.recipes))
        self.file = SharedFile()
        self.executor: InlineExecutor | ProcessExecutor
        try:
            self.executor = (
                ProcessExecutor(count, num_workers, self.file.descriptor, not plan.carry_on)
                if num_workers
                else InlineExecutor(count, self.file.descriptor)
            )
        except BaseException:
            self.file.close()
            raise
        self.close = weakref.finalize(self, _close, self.executor, self.file)
        self.extras: FrameExtras | None = None
        self.seeds: list[int | None] = [None] * count
        self.restarts = np.zeros(count, np.int64)
        self.streaks = np.zeros(count, np.int64)  # failures since the last real transition
        self.attributes: dict[int, dict[str, Any]] = {}
        self.options: dict[int, Any] = {}
        #: Envs that must be built again before they run, with the reason.
        self.broken: dict[int, EnvError] = {}
        self._empty: list[range] = []  # hosts that have not been told about the batch yet
        try:
            self._load(self.envs)
            self.facts = _joint(self._build(self.envs, self.envs))
            limits = (self.facts.spec.max_episode_steps, plan.max_episode_steps)
            limit = min(filter(None, limits), default=None)
            self._bind(replace(self.facts.spec, layout=layout, max_episode_steps=limit))
            self.infos = InfoStore(self.file, count, len(self.facts.spec.agents))
            if self.facts.protocol == "smac":
                self.settle([FrameExtras(self.facts.spec.masks, self.facts.spec.state_space)])
        except BaseException:
            self.close()
            raise

    def ask(
        self, envs: range, messages: Messages, least: float = 0, per_env: bool = False
    ) -> list[Any]:
        """The result from each host of `envs`. The timeout is at least `least` seconds."""
        limit = None if self.timeout is None else max(self.timeout, least)
        job = self.executor.job(envs, None, limit, per_env)
        job.post(messages)
        job.wait()
        replies = job.replies()
        for reply in replies:
            if reply.failures:
                raise self.explain(reply.failures[0])
        return [reply.result for reply in replies]

    def explain(self, failure: EnvError) -> EnvError:
        if failure.env_index is not None:
            failure.seed = self.seeds[failure.env_index]
            if hasattr(self, "block") and failure.phase in ("step", "call"):
                failure.episode_step = int(self.block.rows("steps", self.envs)[failure.env_index])
        return failure

    def _load(self, envs: range) -> None:
        self.ask(envs, lambda _: ("load", (self.plan,)), MIN_START_SECONDS)

    def _build(self, hosts: range, envs: Iterable[int]) -> dict[int, EnvFacts]:
        wanted = set(envs)

        def message(own: range) -> tuple[str, tuple[Any, ...]]:
            chosen = [env for env in own if env in wanted]
            kept = {env: (self.attributes.get(env, {}), self.options.get(env)) for env in chosen}
            return "build", (chosen, kept)

        answers = self.ask(hosts, message, MIN_BUILD_SECONDS, per_env=True)
        return {env: facts for answer in answers for env, facts in answer.items()}

    def _bind(self, spec: Spec, resume: bool = False) -> None:
        layout = Layout(spec, len(self.envs), keep_frames=self.plan.carry_on)
        self.file.clear()
        offset = self.file.reserve(layout.nbytes)
        self.block = Block(layout, map_block(self.file.descriptor, offset, layout.nbytes))
        self.ask(self.envs, lambda _: ("bind", (layout, self.extras, resume)), MIN_BUILD_SECONDS)

    def probe(self) -> None:
        """Learn the extras before the first reset."""
        self.rebuild(self.envs)
        (found,) = self.ask(self.envs[:1], lambda _: ("probe", (0,)), MIN_BUILD_SECONDS)
        self.settle(found)

    def settle(self, found: list[FrameExtras], resume: bool = False) -> bool:
        """Adopt the extras. Returns whether that took a new block, which has no frames yet."""
        spec = self.block.layout.spec
        masks = any(t.masks for t in found) and any(map(mask_parts, spec.action_spaces))
        state_space = found[0].state_space
        if state_space is not None and spec.state_space is not None:
            state_space = spec.state_space
        self.extras = extras = FrameExtras(masks, state_space)
        if masks == spec.masks and state_space is spec.state_space:
            self.ask(self.envs, lambda _: ("settle", (extras,)), MIN_BUILD_SECONDS)
            return False
        self._bind(replace(spec, masks=masks, state_space=state_space), resume)
        return True

    def share_infos(self) -> None:
        """A worker that has just died learns of the columns when it is replaced."""
        job = self.executor.job(self.envs, None, self.timeout)
        job.post(lambda _: ("share_infos", (self.infos.offsets,)))
        job.wait()

    def note_failures(self, replies: list[Reply], envs: range) -> dict[int, EnvError]:
        """Mark the envs that those replies report as broken, and return them with the reasons."""
        failed = {}
        for reply in replies:
            for failure in reply.failures:
                self.explain(failure)
                whole = reply.lost or (envs if failure.env_index is None else None)
                for env in whole or [failure.env_index]:
                    assert env is not None
                    failed[env] = self.broken.setdefault(env, failure)
        return failed

    def rebuild(self, envs: range) -> None:
        """Replace the dead workers and the broken envs among `envs`."""
        self._revive(envs)
        while self._empty:
            hosted = self._empty[-1]
            self._revive(hosted)
            self._load(hosted)
            self.ask(
                hosted, lambda _: ("bind", (self.block.layout, self.extras)), MIN_BUILD_SECONDS
            )
            self.ask(hosted, lambda _: ("share_infos", (self.infos.offsets,)), MIN_BUILD_SECONDS)
            self._empty = [other for other in self._empty if other != hosted]
        if broken := [env for env in self.broken if env in envs]:
            self._build(range(min(broken), max(broken) + 1), broken)
            for env in broken:
                del self.broken[env]

    @uninterrupted()
    def _revive(self, envs: range) -> None:
        for hosted in self.executor.revive(envs):
            self._empty.append(hosted)
            for env in hosted:
                self.broken.setdefault(env, EnvError("it was lost with its worker", env))

    def restart(self, failed: dict[int, EnvError], envs: range) -> dict[int, int | None]:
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
        return {env: restart_seed(self.seeds[env], int(self.restarts[env])) for env in indices}


def _joint(facts_by_env: dict[int, EnvFacts]) -> EnvFacts:
    for env, other in facts_by_env.items():
        try:
            require_alike(facts_by_env[0].spec, other.spec)
        except ValueError as error:
            raise EnvError(f"ValueError: {error}", env, "construct") from None
    limits = {facts.spec.max_episode_steps for facts in facts_by_env.values()}
    if len(limits) == 1:
        return facts_by_env[0]
    return replace(facts_by_env[0], spec=replace(facts_by_env[0].spec, max_episode_steps=None))


def _close(executor: InlineExecutor | ProcessExecutor, file: SharedFile) -> None:
    try:
        executor.close()
    finally:
        file.close()
