"""`concat`: several like batches as one, stepped at the same time."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from gymnasium import Space

from marlcore.engine.infos import join_infos
from marlcore.engine.inward import ReachesInward
from marlcore.engine.seeding import Seeds
from marlcore.engine.snapshot import Section
from marlcore.engine.source import IDLE, Source
from marlcore.engine.vector_env import (
    DESCRIPTION,
    Acting,
    Info,
    Invocation,
    ResetRequest,
    StepResult,
    VectorEnv,
    env_indices,
)
from marlcore.errors import BadActionError, EnvError
from marlcore.layout.spaces import same_space
from marlcore.layout.trees import tree_map
from marlcore.padding import pad_alike
from marlcore.validation import require_choice

_MUST_MATCH = (
    "agents", "groups", "layout", "autoreset", "turn_based", "single_observation_space",
    "single_action_space", "state_space", "has_action_masks",
)  # fmt: skip
_PADDING_MENDS = set(_MUST_MATCH) - {"autoreset", "turn_based"}


def first_difference(
    first: Callable[[str], Any], second: Callable[[str], Any], also: Sequence[str] = ()
) -> tuple[str, Any, Any] | None:
    """Find an attribute that keeps two batches from making one. Return its name and values."""
    for name in (*_MUST_MATCH, *also):
        ours, theirs = first(name), second(name)
        if not (same_space(ours, theirs) if "space" in name else ours == theirs):
            return name, ours, theirs
    return None


def concat(envs: Iterable[VectorEnv], layout: str | None = None) -> VectorEnv:
    """Join batches into one, which then owns them.

    Args:
        envs: Batches with the same autoreset mode, and with like agents, spaces and layout.
        layout: "padded" joins batches that differ in agents and sizes. A slot that an env lacks
            is never alive, and `agent_spaces` tells each agent's own spaces.
    """
    batches = list(envs)
    if not batches:
        raise ValueError("concat needs at least one batch")
    require_choice("layout for concat", layout, (None, "padded"))
    for index, batch in enumerate(batches):
        if not isinstance(batch, VectorEnv):
            raise TypeError(f"concat joins marlcore batches, but item {index} is {batch!r}")
        if batch.closed:
            raise RuntimeError(f"batch {index} is closed")
    _require_apart(batches)
    batches = pad_alike(batches) if layout else batches
    for index, batch in enumerate(batches):
        if found := first_difference(partial(getattr, batches[0]), partial(getattr, batch)):
            name, ours, theirs = found
            hint = '. Pass layout="padded" to pad them' * (name in _PADDING_MENDS and not layout)
            raise ValueError(f"batches 0 and {index} differ in {name}: {ours} and {theirs}{hint}")
    return Concatenation(batches, np.ones(sum(batch.num_envs for batch in batches), bool))


def _require_apart(batches: list[VectorEnv]) -> None:
    """Refuse batches that share an env, which would be stepped twice."""
    owners: dict[int, int] = {}  # the id of a source, or of a handle that overlaps it -> its batch
    for index, batch in enumerate(batches):
        sources = [layer for layer in batch._layers() if isinstance(layer, Source)]
        for source in sources:
            if (earlier := owners.get(id(source))) is not None:
                raise ValueError(f"some envs are given twice, in batches {earlier} and {index}")
        owners |= {id(one): index for source in sources for one in (source, *source._relatives)}


class Concatenation(ReachesInward, Source):
    """Several batches, one after another on the env axis.

    The members know whether they have been reset, so `started` is only cleared by a failure.
    """

    def __init__(
        self, members: Sequence[VectorEnv], started: np.ndarray, owner: bool = True
    ) -> None:
        self._members, self._owner = members, owner
        super().__init__(started)
        self._sizes = [member.num_envs for member in members]
        self._rows = [slice(a, b) for a, b in pairwise(accumulate(self._sizes, initial=0))]
        self._staged: list[Callable[[], None]] = []
        self._results: list[StepResult] = []
        self._describe()
        self.action_rules = members[0].action_rules

    def _describe(self) -> None:
        for name in DESCRIPTION:
            setattr(self, name, getattr(self._members[0], name))
        for name in ("max_episode_steps", "noop_action", "render_mode"):
            if len({repr(getattr(member, name)) for member in self._members}) > 1:
                setattr(self, name, None)
        self.wrapper_tags = frozenset().union(*(member.wrapper_tags for member in self._members))

    def running_returns(self) -> np.ndarray:
        return np.concatenate([member.running_returns() for member in self._members])

    def agent_spaces(self, env: int = 0) -> dict[Hashable, tuple[Space, Space]]:
        (index,) = env_indices(env, self.num_envs)
        pairs = zip(self._members, self._rows, strict=True)
        return next(m.agent_spaces(index - rows.start) for m, rows in pairs if index < rows.stop)

    def configuration(self) -> Any:
        return [member.configuration() for member in self._members]

    def _layers(self) -> Iterator[VectorEnv]:
        yield self
        for member in self._members:
            yield from member._layers()

    def _holders(self, name: str) -> list[VectorEnv]:
        return [holder for member in self._members for holder in member._holders(name)]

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
        self._each(lambda member, rows: member._check_reset_request(request.rows(rows)))
        return seeds, request

    def _launch_reset(self, staged: Any) -> None:
        seeds, request = staged
        finishers = iter(
            self._each(lambda m, rows: m._start_reset(seeds and seeds[rows], request.rows(rows)))
        )
        resets = self._each(lambda *_: next(finishers)())
        self._describe()  # a first reset can show more of a batch, such as its masks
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
        try:
            results = self._results or self._each(lambda member, _: member.recv())
        except Exception:
            self._discard()
            raise
        self._results = []
        return join_results(results, self._sizes)

    def _discard(self) -> None:
        for member in self._members:
            member._abandon_step()

    def _perform(self, invocation: Invocation) -> list[Any]:
        def perform(member: VectorEnv, rows: slice) -> list[tuple[int, Any]]:
            share = invocation.rows(range(rows.start, rows.stop), -rows.start)
            results = member._invoke(share)
            if invocation.operation == "has_attr":
                results = [all(results)] * len(share.envs)
            return [
                (env + rows.start, value) for env, value in zip(share.envs, results, strict=False)
            ]

        by_env = dict(pair for pairs in self._each(perform) for pair in pairs)
        self._describe()  # an attribute can change a time limit
        return [by_env.get(env) for env in invocation.envs]

    def who_acts(self) -> Acting:
        self._require_running("choose actions")
        active, masks = zip(*(member.who_acts() for member in self._members), strict=True)
        cohorts = zip(*masks, strict=True)
        return np.concatenate(active), [
            None if m[0] is None else np.concatenate(m) for m in cohorts
        ]

    def _move_count(self) -> int:
        return sum(member._move_count() for member in self._members)

    def _sections(self) -> list[Section]:
        joining = self._with_samplers(Section({"kind": "concat"}, {}))
        return [*(section for member in self._members for section in member._sections()), joining]

    def _restored(self) -> None:
        for member in self._members:
            member._restored()
        self._started[:], self._state = True, IDLE

    def _part(self, envs: range) -> Concatenation:
        members = []
        for member, rows in zip(self._members, self._rows, strict=True):
            overlap = range(
                max(envs.start, rows.start) - rows.start, min(envs.stop, rows.stop) - rows.start
            )
            if overlap:
                members.append(
                    member
                    if len(overlap) == member.num_envs
                    else member._split_ranges([overlap])[0]
                )
        return type(self)(members, self._started[envs.start : envs.stop], owner=False)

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
