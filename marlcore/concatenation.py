"""`concat`: several like batches as one, stepped at the same time."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from marlcore.engine.infos import join_infos
from marlcore.engine.seeding import Seeds
from marlcore.engine.snapshot import Section
from marlcore.engine.source import IDLE, Source
from marlcore.errors import BadActionError, EnvError
from marlcore.layout.spaces import same_space
from marlcore.layout.trees import tree_map
from marlcore.vector_env import (
    DESCRIPTION,
    Acting,
    Info,
    Invocation,
    ResetRequest,
    StepResult,
    VectorEnv,
)

_MUST_MATCH = (
    "agents", "groups", "layout", "autoreset", "turn_based", "single_observation_space",
    "single_action_space", "state_space", "has_action_masks",
)  # fmt: skip


def first_difference(
    first: Callable[[str], Any], second: Callable[[str], Any], also: Sequence[str] = ()
) -> tuple[str, Any, Any] | None:
    """An attribute that keeps two batches from making one, and each one's value of it."""
    for name in (*_MUST_MATCH, *also):
        ours, theirs = first(name), second(name)
        if not (same_space(ours, theirs) if "space" in name else ours == theirs):
            return name, ours, theirs
    return None


def concat(envs: Iterable[VectorEnv]) -> VectorEnv:
    """Join batches with like agents, spaces, layout and autoreset mode. It then owns them."""
    batches = list(envs)
    if not batches:
        raise ValueError("concat needs at least one batch")
    for index, batch in enumerate(batches):
        if not isinstance(batch, VectorEnv):
            raise TypeError(f"concat joins marlcore batches, but item {index} is {batch!r}")
        if batch.closed:
            raise RuntimeError(f"batch {index} is closed")
        if any(batch is earlier for earlier in batches[:index]):
            raise ValueError(f"batch {index} is given twice")
        if found := first_difference(partial(getattr, batches[0]), partial(getattr, batch)):
            name, ours, theirs = found
            raise ValueError(f"batches 0 and {index} differ in {name}: {ours} and {theirs}")
    return Concatenation(batches, np.ones(sum(batch.num_envs for batch in batches), bool))


class Concatenation(Source):
    """The members know whether they have been reset, so `started` is only cleared by a failure."""

    def __init__(
        self, members: Sequence[VectorEnv], started: np.ndarray, owner: bool = True
    ) -> None:
        super().__init__(started)
        self._members, self._owner = members, owner
        self._sizes = [member.num_envs for member in members]
        self._rows = [slice(a, b) for a, b in pairwise(accumulate(self._sizes, initial=0))]
        self._staged: list[Callable[[], None]] = []
        self._results: list[StepResult] = []
        for name in DESCRIPTION:
            setattr(self, name, getattr(members[0], name))
        for name in ("max_episode_steps", "noop_action", "render_mode"):
            if len({repr(getattr(member, name)) for member in members}) > 1:
                setattr(self, name, None)
        self.action_rules = members[0].action_rules

    def scripted_actions(self) -> Any:
        return _join([member.scripted_actions() for member in self._members])

    def _each(self, function: Callable[[VectorEnv, slice], Any]) -> list[Any]:
        results = []
        for member, rows in zip(self._members, self._rows, strict=True):
            try:
                results.append(function(member, rows))
            except (EnvError, BadActionError) as error:
                if error.env_index is not None:
                    error.env_index += rows.start
                raise
        return results

    def _stage(self, actions: Any) -> None:
        arrays = self.action_rules.read(actions, self.num_envs)
        self._staged = self._each(
            lambda member, rows: member._prepare(self.action_rules.nest([a[rows] for a in arrays]))
        )

    def _launch(self) -> None:
        self._results = []
        for start in self._staged:
            start()

    def _stage_reset(self, seeds: Seeds | None, request: ResetRequest) -> Any:
        self._each(lambda member, rows: member.check_reset_request(request.rows(rows)))
        return seeds, request

    def _launch_reset(self, staged: Any) -> None:
        seeds, request = staged
        resets = self._each(
            lambda member, rows: member.reset(seeds and seeds[rows], request.rows(rows))
        )
        none = np.empty(0)
        self._results = [(obs, none, none, none, info) for obs, info in resets]

    def _wait(self, timeout: float | None) -> bool:
        if self._results:
            return True
        deadline = None if timeout is None else time.monotonic() + timeout
        return all(
            member.is_ready(None if deadline is None else max(0, deadline - time.monotonic()))
            for member in self._members
        )

    def _collect(self) -> StepResult:
        results, self._results = self._results or self._each(lambda member, _: member.recv()), []
        return join_results(results, self._sizes)

    def _discard(self) -> None:
        for member in self._members:
            member.abandon_step()

    def _perform(self, invocation: Invocation) -> list[Any]:
        def perform(member: VectorEnv, rows: slice) -> list[tuple[int, Any]]:
            own = invocation.rows(range(rows.start, rows.stop), -rows.start)
            results = member._invoke(own)
            if invocation.operation == "has_attr":
                results = [all(results)] * len(own.envs)
            return [
                (env + rows.start, value) for env, value in zip(own.envs, results, strict=False)
            ]

        by_env = dict(pair for pairs in self._each(perform) for pair in pairs)
        return [by_env.get(env) for env in invocation.envs]

    def who_acts(self) -> Acting:
        self._require_running("choose actions")
        active, masks = zip(*(member.who_acts() for member in self._members), strict=True)
        cohorts = zip(*masks, strict=True)
        return np.concatenate(active), [
            None if m[0] is None else np.concatenate(m) for m in cohorts
        ]

    def move_count(self) -> int:
        return sum(member.move_count() for member in self._members)

    def _sections(self) -> list[Section]:
        own = Section({"kind": "concat"}, {"sampler": self._sampler})
        return [*(section for member in self._members for section in member._sections()), own]

    def _restored(self) -> None:
        for member in self._members:
            member._restored()
        self._started[:], self._state = True, IDLE

    def _part(self, envs: range) -> Concatenation:
        members = []
        for member, rows in zip(self._members, self._rows, strict=True):
            own = range(
                max(envs.start, rows.start) - rows.start, min(envs.stop, rows.stop) - rows.start
            )
            if own:
                members.append(
                    member if len(own) == member.num_envs else member.split_ranges([own])[0]
                )
        return Concatenation(members, self._started[envs.start : envs.stop], owner=False)

    def _release(self) -> None:
        if not self._owner:
            if self._state:
                self._drop_step()
            return
        with ExitStack() as stack:
            for member in self._members:
                stack.callback(member.close)


def join_results(results: Sequence[StepResult], sizes: Sequence[int]) -> StepResult:
    """The results of consecutive batches of those sizes as the result of one."""
    obs, reward, terminated, truncated = _join([result[:4] for result in results])
    return obs, reward, terminated, truncated, _join_frames([r[4] for r in results], sizes, False)


def _join_frames(infos: list[Info], sizes: Sequence[int], final: bool) -> Info:
    if any(info.keys() != infos[0].keys() for info in infos):
        raise ValueError(f"the batches' infos have different keys: {[list(i) for i in infos]}")
    joined = {}
    for key in infos[0]:
        values = [info[key] for info in infos]
        if key == "env":
            joined[key] = join_infos(values, sizes, read_only=final)
        elif key == "final":
            joined[key] = _join_frames(values, sizes, True)
        else:
            joined[key] = _join(values, writable=not final)
    return joined


def _join(trees: Sequence[Any], writable: bool = True) -> Any:
    def join(*arrays: np.ndarray) -> np.ndarray:
        joined = np.concatenate(arrays)
        joined.flags.writeable = writable
        return joined

    return tree_map(join, *trees)
