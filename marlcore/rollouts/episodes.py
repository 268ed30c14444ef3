"""Whole episodes, padded to one length, as recurrent Q-learners replay them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from marlcore.engine.vector_env import VectorEnv
from marlcore.layout.trees import tree_map
from marlcore.machine import require_memory
from marlcore.rollouts.collector import Collector, step_bytes
from marlcore.rollouts.evaluation import MAX_EPISODES
from marlcore.rollouts.policies import Policy
from marlcore.rollouts.rollout import Rollout
from marlcore.validation import require_count

_OF_FRAMES = ("obs", "state", "action_mask")
_OF_STEPS = ("active", "actions", "extras", "reward", "terminated", "truncated")
_Piece = dict[str, Any]  # arrays `[time, ...]` of one env


@dataclass(frozen=True, repr=False)
class Episodes:
    """Arrays `[episode, time, ...]`, which are zero after each episode's end.

    Attributes:
        obs: Has one more row than there are steps: row `lengths[i]` is the final frame. So do
            `state` and `action_mask`, which are None if the batch has none.
        active: Who acted on each step. `actions`, `extras`, `reward`, `terminated` and
            `truncated` go with it.
        filled: Bool `[episode, time]`: the step is real.
        lengths: The steps in each episode.
    """

    obs: Any
    state: Any
    action_mask: Any
    active: np.ndarray
    actions: Any
    extras: dict[str, Any]
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    filled: np.ndarray
    lengths: np.ndarray

    def __repr__(self) -> str:
        return "<{} Episodes of up to {} steps x {} agents>".format(*self.reward.shape)


class EpisodeCollector:
    """Resets a batch, and then gives its episodes in the order in which they end.

    No env waits for another, and no step is dropped: what one call does not return, a later one
    does, after an error in the policy too. An episode that crashes ends at its last good frame,
    truncated. One that was under way when something else stepped or reset the batch is left out.

    Args:
        env: As for `Collector`.
        seed: For the reset.
        steps: How many steps are played between looks for finished episodes.
    """

    def __init__(self, env: VectorEnv, seed: Any = None, steps: int = 8) -> None:
        self._collector = Collector(env, steps, seed)
        self._running: list[list[_Piece]] = [[] for _ in range(env.num_envs)]
        self._finished: list[_Piece] = []
        self._finished_steps = 0
        self._steps_that_fit = 0.0

    def collect(self, policy: Policy, episodes: int, length: int | None = None) -> Episodes:
        """Return that many episodes, padded to `length` steps, or by default to the longest."""
        episodes = require_count("episodes", episodes, high=MAX_EPISODES)
        self._require_room(episodes, 1 if length is None else require_count("length", length))
        while len(self._finished) < episodes:
            self._play(policy)
            self._require_room(episodes, self._finished_steps / max(len(self._finished), 1))
        chosen = self._finished[:episodes]
        lengths = np.array([len(episode["reward"]) for episode in chosen])
        longest = int(lengths.max())
        length = longest if length is None else require_count("length", length, low=longest)
        self._require_room(episodes, length)
        del self._finished[:episodes]
        self._finished_steps -= int(lengths.sum())

        def padded(*rows: np.ndarray) -> np.ndarray:
            extra = len(rows[0]) - lengths[0]  # a frame more, or none
            whole = np.zeros((episodes, length + extra, *rows[0].shape[1:]), rows[0].dtype)
            for out, played in zip(whole, rows, strict=True):
                out[: len(played)] = played
            return whole

        arrays = dict.fromkeys(_OF_FRAMES) | tree_map(padded, *chosen)
        return Episodes(**arrays, filled=np.arange(length) < lengths[:, None], lengths=lengths)

    def _require_room(self, episodes: int, length: float) -> None:
        """The episodes are held twice while they are padded."""
        if (steps := episodes * length) > self._steps_that_fit:
            nbytes = 2 * int(steps) * step_bytes(self._collector.env)
            require_memory(nbytes, "these episodes need", "collect fewer at a time")
            self._steps_that_fit = steps

    def _play(self, policy: Policy) -> None:
        collector = self._collector
        if collector._has_moved():
            self._running = [[] for _ in self._running]
        sheet = collector._new_sheet()
        try:
            collector._fill(sheet, policy)
        finally:
            if sheet.whole_steps:
                # Should the cutting be interrupted, the episodes under way are left out.
                running, self._running = self._running, [[] for _ in self._running]
                self._cut(sheet.as_rollout(collector.env.turn_based), running)
                self._running = running

    def _cut(self, rollout: Rollout, running: list[list[_Piece]]) -> None:
        keys = [key for key in _OF_FRAMES if getattr(rollout, key) is not None]
        arrays = {key: getattr(rollout, key) for key in (*keys, *_OF_STEPS)}
        finals = {key: getattr(rollout.boundary, key) for key in keys}
        starts = np.zeros(len(running), np.intp)

        def extend(env: int, end: int) -> None:
            times = rollout.valid[starts[env] : end, env].nonzero()[0] + starts[env]
            if len(times) and (running[env] or rollout.episode_step[times[0], env] == 0):
                running[env].append(tree_map(lambda array: array[times, env], arrays))
            starts[env] = end

        # The boundary is in order of time, and has a row for each ending.
        ends = zip(rollout.boundary.time.tolist(), rollout.boundary.env.tolist(), strict=True)
        for row, (time, env) in enumerate(ends):
            extend(env, time + 1)
            if rollout.done[time, env] and (pieces := running[env]):
                episode = tree_map(_joined, *pieces)
                final = tree_map(lambda array, row=row: array[row : row + 1], finals)
                episode |= tree_map(_joined, {key: episode[key] for key in keys}, final)
                episode["truncated"][-1] |= rollout.truncated[time, env]  # after a crash
                self._finished.append(episode)
                self._finished_steps += len(episode["reward"])
                running[env] = []
        for env in (starts < len(rollout.done)).nonzero()[0].tolist():  # after an error
            extend(env, len(rollout.done))


def _joined(*pieces: np.ndarray) -> np.ndarray:
    return np.concatenate(pieces)
