"""`vectorize`: Python envs behind the batch."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from marlcore._ext.runner import REBUILT, RESET
from marlcore.block_batch import MAX_ENVS, BlockBatch, check_batch_arguments, reset_commands
from marlcore.errors import (
    EnvError,
    check_fault_arguments,
    require_choice,
    require_count,
)
from marlcore.executors import Messages
from marlcore.factories import local_registrations, recipes_for
from marlcore.host import Blueprint, Reply
from marlcore.infos import with_keys_of
from marlcore.machine import permitted_cpus
from marlcore.protocols import PROTOCOLS
from marlcore.ragged import RaggedLeaves
from marlcore.seeding import Seeds
from marlcore.source import IDLE
from marlcore.spaces import as_gymnasium, mask_parts
from marlcore.spec import LAYOUTS, UnlikeAgentsError
from marlcore.supervisor import Supervisor
from marlcore.vector_env import Invocation, ResetRequest, StepResult, VectorEnv

MAX_WORKERS = 1024


def vectorize(
    env: Any,
    num_envs: int | None = None,
    *,
    env_kwargs: Any = None,
    num_workers: int | None = None,
    autoreset: str = "same_step",
    groups: Mapping[str, Any] | None = None,
    layout: str = "stacked",
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    timeout: float | None = None,
    on_error: str = "raise",
    max_restarts: int = 3,
    illegal: str | None = None,
    protocol: str | None = None,
    action_space: Space | None = None,
    state: bool = True,
) -> VectorEnv:
    """A batch of Python envs, stepped in worker processes over shared memory.

    Args:
        env: A factory, a Gymnasium or PettingZoo id, `"module:factory"`, or a list of those or of
            `(factory, action_mapper)` pairs. A mapper turns one agent's action into the env's.
        num_envs: How many copies: by default the list's length, or 1.
        env_kwargs: Keywords for the factory: one dict, or one for each env.
        num_workers: By default one for each permitted CPU. 0 runs the envs in this process, where
            a crash or a hang cannot be contained.
        autoreset: "same_step", "next_step" or "disabled".
        groups: Group name -> agents. By default `red_3` belongs to `red`.
        layout: "stacked", "grouped" or "padded".
        max_episode_steps: Truncate episodes here. It replaces the limit of a Gymnasium id.
        render_mode: Passed to the factory.
        timeout: Seconds that a call may take before its worker is killed.
        on_error: "raise", or "restart" to rebuild a failed env and flag it as crashed.
        max_restarts: So many failures of one env in a row raise.
        illegal: What a masked action does: "pass", "raise" or "replace". By default "pass", but
            "raise" for SMAC.
        protocol: "gymnasium", "gym", "multi_agent", "parallel", "aec" or "smac", where it is not
            recognised.
        action_space: With action mappers, the space of what the model outputs for one agent.
        state: False leaves out `info["state"]`, and so saves the call to the env's `state()`.
    """
    if num_envs is not None:
        require_count("num_envs", num_envs, high=MAX_ENVS)
    check_fault_arguments(timeout, on_error, max_restarts)
    require_choice("protocol", protocol, (None, *PROTOCOLS))
    recipes = recipes_for(env, num_envs, env_kwargs, render_mode, max_episode_steps, protocol)
    check_batch_arguments(len(recipes), autoreset, layout, max_episode_steps, illegal)
    if any(recipe.kwargs.get("render_mode") == "human" for recipe in recipes):
        raise ValueError(
            'the envs of a batch cannot each open a window: use render_mode="rgb_array" and '
            "marlcore.wrappers.HumanRendering"
        )
    if any(recipe.action_mapper for recipe in recipes) != (action_space is not None):
        raise ValueError(
            "(factory, action_mapper) pairs and action_space, the space of what the model "
            "outputs, go together"
        )
    workers = permitted_cpus() if num_workers is None else num_workers
    workers = min(require_count("num_workers", workers, 0, MAX_WORKERS), len(recipes))
    if timeout is not None and not workers:
        raise ValueError("timeout needs workers: with num_workers=0 nothing can stop a hung env")
    blueprint = Blueprint(
        recipes,
        protocol,
        groups,
        None if action_space is None else as_gymnasium(action_space),
        autoreset,
        max_episode_steps,
        reads_state=require_choice("value of state", state, (True, False)),
        carry_on=on_error == "restart",
        registrations=local_registrations() if workers else {},
    )
    supervisor = Supervisor(blueprint, layout, workers, timeout, max_restarts)
    illegal = illegal or ("raise" if supervisor.description.protocol == "smac" else "pass")
    render_mode = render_mode or supervisor.description.render_mode
    return PythonBatch(
        supervisor, supervisor.envs, np.zeros(len(recipes), bool), illegal, render_mode
    )


def vectorize_any(
    env: Any, num_envs: int | None, layout: str | None = None, **options: Any
) -> VectorEnv:
    """`vectorize`, by default in the first layout that fits."""
    for candidate in () if layout else LAYOUTS[:-1]:
        with contextlib.suppress(UnlikeAgentsError):
            return vectorize(env, num_envs, layout=candidate, **options)
    return vectorize(env, num_envs, layout=layout or LAYOUTS[-1], **options)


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
        super().__init__(envs, started, supervisor.blueprint.autoreset, illegal)
        self._supervisor, self._owner = supervisor, owner
        self.render_mode = render_mode
        self._resets: dict[int, tuple[int | None, Any]] = {}  # of the call in progress
        self._follow_block()
        self._renew_job()

    @property
    def state_space(self) -> Space | None:  # type: ignore[override]
        self._learn_traits()
        return self._supervisor.block.layout.spec.state_space

    @property
    def _has_masks(self) -> bool:  # type: ignore[override]
        self._learn_traits()
        return any(self._supervisor.block.layout.mask_widths)

    def _learn_traits(self) -> None:
        """Masks in the info and an undeclared state show only on a reset."""
        if self._supervisor.traits is None and not self.closed:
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
        return request.mask, resets

    def _launch_reset(self, staged: Any) -> None:
        mask, self._resets = staged
        supervisor = self._supervisor
        for env, (seed, _) in self._resets.items():
            if seed is not None:
                supervisor.seeds[env], supervisor.restarts[env] = seed, 0
        if mask.all():
            supervisor.rebuild(self._envs)
        self._post(reset_commands(mask), _primer(self._resets) if self._resets else None)

    def _wait(self, timeout: float | None) -> bool:
        return self._job.wait(timeout)

    def _collect(self) -> StepResult:
        supervisor, replies = self._supervisor, self._job.replies()
        if replies:
            replies = self._survive(replies)
        if supervisor.traits is None:
            replies = self._settle(replies)
        result = self._outlet.collect(
            self._ragged.gather(replies, self._commands & REBUILT) if self._ragged else None
        )
        if replies or supervisor.infos.offsets:
            self._add_infos(result[4], [entry for reply in replies for entry in reply.infos])
        if supervisor.blueprint.carry_on:
            supervisor.streaks[self._envs.start : self._envs.stop][result[4]["valid"]] = 0
        return result

    def _settle(self, replies: list[Reply]) -> list[Reply]:
        """After the first reset: make room for the masks and the state that it showed."""
        supervisor = self._supervisor
        found = supervisor.ask(self._envs, lambda _: ("traits", ()))
        crashed = supervisor.block.rows("command", self._envs) & REBUILT
        if not supervisor.settle([traits for host in found for traits in host], resume=True):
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
            if not supervisor.blueprint.carry_on:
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
        maskable = any(mask_parts(team.action_space) for team in self._teams)
        ignored = not supervisor.block.layout.spec.masks and "action_mask" in info["env"]
        if ignored and maskable and supervisor.blueprint.action_space is None:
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
        self._learn_traits()
        return PythonBatch(
            self._supervisor, *self._rows_of(envs), self._illegal, self.render_mode, False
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
