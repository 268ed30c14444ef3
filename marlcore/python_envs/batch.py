"""The source whose rows come from Python envs."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import MultiBinary

from marlcore._ext.runner import REBUILT, RESET
from marlcore.engine.block_batch import BlockBatch, reset_commands
from marlcore.engine.hidden_limit import HiddenLimit
from marlcore.engine.infos import with_keys_of
from marlcore.engine.seeding import Seeds
from marlcore.engine.source import IDLE
from marlcore.engine.vector_env import Invocation, ResetRequest, StepResult
from marlcore.errors import EnvError
from marlcore.layout.spaces import leaves, mask_parts
from marlcore.layout.spec import Spec
from marlcore.layout.trees import Path, path_name
from marlcore.python_envs.configuration import describe_recipe
from marlcore.python_envs.host import Host, HostCall, Reply
from marlcore.python_envs.ragged import RaggedLeaves
from marlcore.python_envs.recovery import Recovery, Resets, priming
from marlcore.python_envs.supervisor import Supervisor
from marlcore.python_envs.workers.pools import HostCalls


class PythonBatch(BlockBatch):
    """A range of a supervisor's envs. Only the `owner`, the whole batch, closes them."""

    def __init__(
        self,
        supervisor: Supervisor,
        recovery: Recovery,
        envs: range,
        started: np.ndarray,
        render_mode: str | None,
        owner: bool = True,
    ) -> None:
        plan, protocol = supervisor.plan, supervisor.facts[0].protocol
        illegal = plan.illegal_policy(protocol, supervisor.is_mixed)
        super().__init__(envs, started, plan.autoreset, illegal)
        self._supervisor, self._recovery, self._owner = supervisor, recovery, owner
        self.render_mode = render_mode
        self._resets: Resets = {}  # of the call in progress
        self._may_take_turns = protocol == "rllib"
        self._asked = min(filter(None, map(plan.asked_limit, envs)), default=None)
        self._hidden_limit = HiddenLimit(len(envs))
        self._follow_block()
        self._renew_job()

    @property
    def state_space(self) -> Space | None:  # type: ignore[override]
        if not self._supervisor.facts[0].has_state_method:
            return None
        self._learn_extras()
        return self._supervisor.block.layout.spec.state_space

    @property
    def has_action_masks(self) -> bool:  # type: ignore[override]
        if any(mask_parts(cohort.action_space) for cohort in self.cohorts):
            self._learn_extras()
        return any(self._supervisor.block.layout.mask_widths)

    @property
    def turn_based(self) -> bool:  # type: ignore[override]
        if not self._may_take_turns:
            return self._spec.turn_based
        self._learn_extras()
        return bool(self._supervisor.extras and self._supervisor.extras.waiting_agents)

    @property
    def max_episode_steps(self) -> int | None:  # type: ignore[override]
        return self._supervisor.block.transitions(self._supervisor.time_limit)

    def configuration(self) -> Any:
        plan = self._supervisor.plan
        recipes = {id(plan.recipes[env]): plan.recipes[env] for env in self._envs}
        settings = plan.max_episode_steps, plan.action_repeat, plan.terminates_at_limit
        return [*dict.fromkeys(map(describe_recipe, recipes.values())), *settings]

    def _spec_of(self, env: int) -> Spec:
        return self._supervisor.facts[env].spec

    def _learn_extras(self) -> None:
        """Masks in the info and an undeclared state show only on a reset."""
        if self._supervisor.extras is None and not self.closed:
            self._recovery.rebuild(self._supervisor.envs)
            self._supervisor.probe()
            self._follow_block()

    def _follow_block(self) -> None:
        block = self._supervisor.block
        self._attach(block)
        self._ragged = RaggedLeaves.needed_for(block.layout, self._envs)

    def _renew_job(self) -> None:
        pool = self._supervisor.pool
        self._generation = pool.generation
        self._job = pool.job(self._envs, self._envs.start, self._supervisor.timeout)

    def _post(self, commands: np.ndarray | None, calls: HostCalls | None) -> None:
        if self._generation != self._supervisor.pool.generation:
            self._renew_job()
        self._outlet.prepare(commands)
        self._job.post(calls)

    def _launch(self) -> None:
        self._resets = {}
        self._post(None, self._ragged.action_calls(self._targets) if self._ragged else None)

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
        for env, (seed, _) in self._resets.items():
            if seed is not None:
                self._supervisor.seeds[env], self._recovery.restarts[env] = seed, 0
        if request.mask.all():
            self._recovery.rebuild(self._envs)
        self._post(reset_commands(request), priming(self._resets) if self._resets else None)

    def _wait(self, timeout: float | None) -> bool:
        return self._job.wait(timeout)

    def _collect(self) -> StepResult:
        supervisor, replies = self._supervisor, self._job.replies()
        if replies:
            replies = self._survive(replies)
        if supervisor.extras is None:
            replies = self._settle(replies)
        result = self._outlet.collect(
            self._ragged.gather(replies, self._recovery) if self._ragged else None
        )
        info = result[4]
        if replies or supervisor.infos.offsets:
            self._add_infos(info, [entry for reply in replies for entry in reply.infos])
        if supervisor.plan.carry_on:
            self._recovery.streaks[self._envs.start : self._envs.stop][info["valid"]] = 0
        if self._may_take_turns:
            self._note_turns(info)
        if self._resets:
            self._warn_of_bit_masks(result)
        if self._asked and not supervisor.attributes:  # `set_attr` may have changed the limit
            # A factory's keyword may count the steps under a wrapper that skips some.
            known = self.max_episode_steps
            limit = supervisor.block.transitions(self._asked) or self._asked
            self._hidden_limit.check(info, min(limit, known or limit), is_sure=known is not None)
        return result

    def _settle(self, replies: list[Reply]) -> list[Reply]:
        """After the first reset, make room for the masks and the state that it showed."""
        supervisor = self._supervisor
        found = supervisor.ask(self._envs, lambda _: Host.extras)
        crashed = supervisor.block.rows("command", self._envs) & REBUILT
        if not supervisor.settle([extras for host in found for extras in host], resume=True):
            return replies
        self._follow_block()
        self._post(crashed | np.uint8(RESET), None)
        self._job.wait()
        return self._survive(self._job.replies())

    def _survive(self, replies: list[Reply]) -> list[Reply]:
        with self._own_indices():
            return self._recovery.survive(replies, self._envs, self._resets)

    @contextlib.contextmanager
    def _own_indices(self) -> Iterator[None]:
        """Give an env's error the index that the env has in this part, if it is in it."""
        try:
            yield
        except EnvError as error:
            if not (self._envs.start and error.env_index in self._envs):
                raise
            renumbered = copy.copy(error)
            renumbered.env_index = self._envs.index(error.env_index or 0)
            raise renumbered from error.__cause__

    def _note_turns(self, info: dict[str, Any]) -> None:
        """An RLlib env may first leave an agent waiting long after its first frame."""
        extras = self._supervisor.extras
        if extras and not extras.waiting_agents:
            is_played = info["active"].any(1, keepdims=True)
            if (info["alive"] & ~info["active"] & is_played).any():
                self._supervisor.extras = replace(extras, waiting_agents=True)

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

    def _warn_of_bit_masks(self, result: StepResult) -> None:
        """The batch's mask has entries for choices alone, and released programs know its width."""
        for cohort in self.cohorts:
            obs = cohort.pick(result[0])
            holders = [one for one in (obs, result[4]["env"]) if isinstance(one, dict)]
            for path, leaf in leaves(cohort.action_space):
                is_masked = any(
                    _has_mask_for(holder.get("action_mask"), path) for holder in holders
                )
                if is_masked and isinstance(leaf, MultiBinary):
                    warnings.warn(
                        f"the mask of the MultiBinary part {path_name('action', path)} is passed "
                        "on, but not applied to sampled or checked actions. To have it applied, "
                        "declare that part as a MultiDiscrete of 2s",
                        RuntimeWarning,
                        stacklevel=2,
                    )

    def _discard(self) -> None:
        self._job.discard()

    def _perform(self, invocation: Invocation) -> list[Any]:
        supervisor, operation = self._supervisor, invocation.operation
        invocation = invocation.rows(range(self.num_envs), self._envs.start)
        if operation == "get_options":
            return copy.deepcopy([supervisor.options.get(env) for env in invocation.envs])
        if operation in ("set_attr", "set_options"):
            invocation.arguments[:] = map(copy.deepcopy, invocation.arguments)
        supervisor.was_called |= operation == "call"
        shares: list[Invocation] = []

        def call(hosted: range) -> HostCall:
            shares.append(invocation.rows(hosted))
            return partial(Host.invoke, invocation=shares[-1])

        with self._own_indices():
            answers = supervisor.ask(range(min(invocation.envs), max(invocation.envs) + 1), call)
        by_env: dict[int, Any] = {}
        for share, answer in zip(shares, answers, strict=True):
            if isinstance(answer, AttributeError):
                raise answer
            results, limits = answer
            by_env.update(zip(share.envs, results, strict=True))
            supervisor.note_limits(limits)
        for env, value in zip(invocation.envs, invocation.arguments, strict=True):
            if operation == "set_attr":
                supervisor.attributes.setdefault(env, {})[invocation.name] = copy.deepcopy(value)
            elif operation == "set_options":
                supervisor.options[env] = copy.deepcopy(value)
        return [by_env[env] for env in invocation.envs]

    def _part(self, envs: range) -> PythonBatch:
        self._learn_extras()
        return PythonBatch(
            self._supervisor, self._recovery, *self._rows_of(envs), self.render_mode, False
        )

    def _release(self) -> None:
        if self._owner:
            self._supervisor.close()
        elif self._state != IDLE:
            self._drop_step()


def _has_mask_for(mask: Any, path: Path) -> bool:
    """Whether a batched mask has an entry for that part of the action."""
    if mask is None or not path:
        return mask is not None
    if isinstance(mask, np.ndarray):  # flat, or a tuple for each env
        return mask.dtype.hasobject and any(_has_mask_for(entry, path) for entry in mask.flat)
    keys = mask if isinstance(mask, dict) else range(len(mask))
    return path[0] in keys and _has_mask_for(mask[path[0]], path[1:])
