"""The source whose rows come from Python envs."""

from __future__ import annotations

import copy
import warnings
from typing import Any

import numpy as np
from gymnasium import Space

from marlcore._ext.runner import REBUILT, RESET
from marlcore.engine.block_batch import BlockBatch, reset_commands
from marlcore.engine.infos import with_keys_of
from marlcore.engine.seeding import Seeds
from marlcore.engine.source import IDLE
from marlcore.errors import EnvError
from marlcore.layout.spaces import mask_parts
from marlcore.python_envs.host import Reply
from marlcore.python_envs.ragged import RaggedLeaves
from marlcore.python_envs.supervisor import Supervisor
from marlcore.python_envs.workers.pools import Messages
from marlcore.vector_env import Invocation, ResetRequest, StepResult


class PythonBatch(BlockBatch):
    def __init__(
        self,
        supervisor: Supervisor,
        envs: range,
        started: np.ndarray,
        illegal: str,
        render_mode: str | None,
        owner: bool = True,
    ) -> None:
        super().__init__(envs, started, supervisor.plan.autoreset, illegal)
        self._supervisor, self._owner = supervisor, owner
        self.render_mode = render_mode
        self._resets: dict[int, tuple[int | None, Any]] = {}  # of the call in progress
        self._follow_block()
        self._renew_job()

    @property
    def state_space(self) -> Space | None:  # type: ignore[override]
        self._learn_extras()
        return self._supervisor.block.layout.spec.state_space

    @property
    def has_action_masks(self) -> bool:  # type: ignore[override]
        self._learn_extras()
        return any(self._supervisor.block.layout.mask_widths)

    def _learn_extras(self) -> None:
        """Masks in the info and an undeclared state show only on a reset."""
        if self._supervisor.extras is None and not self.closed:
            self._supervisor.probe()
            self._follow_block()

    def _follow_block(self) -> None:
        block = self._supervisor.block
        self._attach(block)
        self._commands = block.rows("command", self._envs)
        self._ragged = RaggedLeaves.needed_for(block.layout, self._envs)

    def _renew_job(self) -> None:
        executor = self._supervisor.executor
        self._generation = executor.generation
        self._job = executor.job(self._envs, self._envs.start, self._supervisor.timeout)

    def _post(self, commands: np.ndarray | None, messages: Messages | None) -> None:
        if self._generation != self._supervisor.executor.generation:
            self._renew_job()
        self._outlet.prepare(commands)
        self._job.post(messages)

    def _launch(self) -> None:
        self._resets = {}
        self._post(None, self._ragged.action_messages(self._targets) if self._ragged else None)

    def _stage_reset(self, seeds: Seeds | None, request: ResetRequest) -> Any:
        resets = {
            self._envs[env]: (
                seeds and seeds[env],
                request.options and copy.deepcopy(request.options[env]),
            )
            for env in np.flatnonzero(request.mask).tolist()
        }
        return request, resets

    def _launch_reset(self, staged: Any) -> None:
        request, self._resets = staged
        supervisor = self._supervisor
        for env, (seed, _) in self._resets.items():
            if seed is not None:
                supervisor.seeds[env], supervisor.restarts[env] = seed, 0
        if request.mask.all():
            supervisor.rebuild(self._envs)
        self._post(reset_commands(request), _primer(self._resets) if self._resets else None)

    def _wait(self, timeout: float | None) -> bool:
        return self._job.wait(timeout)

    def _collect(self) -> StepResult:
        supervisor, replies = self._supervisor, self._job.replies()
        if replies:
            replies = self._survive(replies)
        if supervisor.extras is None:
            replies = self._settle(replies)
        result = self._outlet.collect(
            self._ragged.gather(replies, self._commands & REBUILT) if self._ragged else None
        )
        if replies or supervisor.infos.offsets:
            self._add_infos(result[4], [entry for reply in replies for entry in reply.infos])
        if supervisor.plan.carry_on:
            supervisor.streaks[self._envs.start : self._envs.stop][result[4]["valid"]] = 0
        return result

    def _settle(self, replies: list[Reply]) -> list[Reply]:
        """After the first reset: make room for the masks and the state that it showed."""
        supervisor = self._supervisor
        found = supervisor.ask(self._envs, lambda _: ("extras", ()))
        crashed = supervisor.block.rows("command", self._envs) & REBUILT
        if not supervisor.settle([extras for host in found for extras in host], resume=True):
            return replies
        self._follow_block()
        self._post(crashed | np.uint8(RESET), None)
        self._job.wait()
        return self._survive(self._job.replies())

    def _survive(self, replies: list[Reply]) -> list[Reply]:
        """Raise for the envs that failed, or rebuild them and write their rows as crashes."""
        supervisor = self._supervisor
        failed = supervisor.note_failures(replies, self._envs)
        while failed:
            if not supervisor.plan.carry_on:
                raise self._localised(next(iter(failed.values())))
            try:
                seeds = supervisor.restart(failed, self._envs)
            except EnvError as error:
                raise self._localised(error) from error.__cause__
            replies = [reply.without(failed) for reply in replies]
            retried: list[Reply] = []
            for envs in _runs(sorted(failed)):
                self._commands[envs.start - self._envs.start :][: len(envs)] |= REBUILT
                resets = {env: (seeds[env], self._resets.get(env, (None, None))[1]) for env in envs}
                job = supervisor.executor.job(envs, self._envs.start, supervisor.timeout)
                job.post(_primer(resets))
                job.wait()
                retried += job.replies()
            failed = supervisor.note_failures(retried, self._envs)
            replies += retried
        return replies

    def _localised(self, error: EnvError) -> EnvError:
        """With the index that the env has in this part, if it is in it."""
        if self._envs.start and error.env_index in self._envs:
            error = copy.copy(error)
            error.env_index = self._envs.index(error.env_index or 0)
        return error

    def _add_infos(self, info: dict[str, Any], loose: list[Any]) -> None:
        store = self._supervisor.infos
        shared = len(store.offsets)
        info["env"] = store.read(self._envs, False, loose)
        given = store.read(self._envs, True, loose) if np.count_nonzero(info["done"]) else {}
        info["final"]["env"] = with_keys_of(info["env"], given)
        if len(store.offsets) > shared:
            self._supervisor.share_infos()
            self._warn_of_late_masks(info)

    def _warn_of_late_masks(self, info: dict[str, Any]) -> None:
        supervisor = self._supervisor
        maskable = any(mask_parts(cohort.action_space) for cohort in self.cohorts)
        ignored = not supervisor.block.layout.spec.masks and "action_mask" in info["env"]
        if ignored and maskable and supervisor.plan.action_space is None:
            warnings.warn(
                "an env gives an action_mask that its first reset did not show, so the batch does "
                "not apply it; return one from every env's reset() too",
                RuntimeWarning,
                stacklevel=2,
            )

    def _discard(self) -> None:
        self._job.discard()

    def _perform(self, invocation: Invocation) -> list[Any]:
        supervisor, operation = self._supervisor, invocation.operation
        invocation = invocation.rows(range(self.num_envs), self._envs.start)
        if operation in ("set_attr", "set_options"):
            invocation.arguments[:] = map(copy.deepcopy, invocation.arguments)
        shares: list[Invocation] = []

        def message(own: range) -> tuple[str, tuple[Any, ...]]:
            shares.append(invocation.rows(own))
            return "invoke", (shares[-1],)

        try:
            answers = supervisor.ask(range(min(invocation.envs), max(invocation.envs) + 1), message)
        except EnvError as error:
            raise self._localised(error) from error.__cause__
        by_env: dict[int, Any] = {}
        for share, answer in zip(shares, answers, strict=True):
            if isinstance(answer, AttributeError):
                raise answer
            by_env.update(zip(share.envs, answer, strict=True))
        for env, value in zip(invocation.envs, invocation.arguments, strict=True):
            if operation == "set_attr":
                supervisor.attributes.setdefault(env, {})[invocation.name] = copy.deepcopy(value)
            elif operation == "set_options":
                supervisor.options[env] = copy.deepcopy(value)
        return [by_env[env] for env in invocation.envs]

    def _part(self, envs: range) -> PythonBatch:
        self._learn_extras()
        return PythonBatch(
            self._supervisor, *self._rows_of(envs), self.illegal_policy, self.render_mode, False
        )

    def _release(self) -> None:
        if self._owner:
            self._supervisor.close()
        elif self._state != IDLE:
            self._drop_step()


def _primer(resets: dict[int, tuple[int | None, Any]]) -> Messages:
    return lambda own: ("prime", ({env: resets[env] for env in own if env in resets},))


def _runs(envs: list[int]) -> list[range]:
    """Sorted indices as ranges of consecutive ones."""
    runs: list[range] = []
    for env in envs:
        joins = runs and runs[-1].stop == env
        runs.append(range(runs.pop().start if joins else env, env + 1))
    return runs
