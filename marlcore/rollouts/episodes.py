"""Whole episodes, padded to one length, as recurrent Q-learners replay them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from marlcore.layout.trees import tree_map
from marlcore.rollouts.collector import Collector
from marlcore.rollouts.policies import Policy
from marlcore.rollouts.rollout import Rollout
from marlcore.validation import require_count
from marlcore.vector_env import VectorEnv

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
    does. An episode that crashes ends at its last good frame, truncated.

    Args:
        env: As for `Collector`.
        seed: For the reset.
        steps: How many steps are played between looks for finished episodes.
    """

    def __init__(self, env: VectorEnv, seed: Any = None, steps: int = 8) -> None:
        self._collector = Collector(env, steps, seed)
        self._running: list[list[_Piece]] = [[] for _ in range(env.num_envs)]
        self._finished: list[_Piece] = []

    def collect(self, policy: Policy, episodes: int, length: int | None = None) -> Episodes:
        """Return that many episodes, padded to `length` steps, or by default to the longest."""
        episodes = require_count("episodes", episodes)
        while len(self._finished) < episodes:
            self._cut(self._collector.collect(policy))
        chosen = self._finished[:episodes]
        lengths = np.array([len(episode["reward"]) for episode in chosen])
        longest = int(lengths.max())
        length = longest if length is None else require_count("length", length, low=longest)
        del self._finished[:episodes]

        def padded(*rows: np.ndarray) -> np.ndarray:
            extra = len(rows[0]) - lengths[0]  # a frame more, or none
            whole = np.zeros((episodes, length + extra, *rows[0].shape[1:]), rows[0].dtype)
            for out, own in zip(whole, rows, strict=True):
                out[: len(own)] = own
            return whole

        arrays = dict.fromkeys(_OF_FRAMES) | tree_map(padded, *chosen)
        return Episodes(**arrays, filled=np.arange(length) < lengths[:, None], lengths=lengths)

    def _cut(self, rollout: Rollout) -> None:
        keys = [key for key in _OF_FRAMES if getattr(rollout, key) is not None]
        arrays = {key: getattr(rollout, key) for key in (*keys, *_OF_STEPS)}
        finals = {key: getattr(rollout.boundary, key) for key in keys}
        starts = np.zeros(len(self._running), np.intp)

        def extend(env: int, end: int) -> None:
            if len(times := rollout.valid[starts[env] : end, env].nonzero()[0] + starts[env]):
                self._running[env].append(tree_map(lambda array: array[times, env], arrays))
            starts[env] = end

        # The boundary is in order of time, and has a row for each ending.
        ends = zip(rollout.boundary.time.tolist(), rollout.boundary.env.tolist(), strict=True)
        for row, (time, env) in enumerate(ends):
            extend(env, time + 1)
            if rollout.done[time, env] and (pieces := self._running[env]):
                episode = tree_map(_joined, *pieces)
                final = tree_map(lambda array, row=row: array[row : row + 1], finals)
                episode |= tree_map(_joined, {key: episode[key] for key in keys}, final)
                episode["truncated"][-1] |= rollout.truncated[time, env]  # after a crash
                self._finished.append(episode)
                self._running[env] = []


def _joined(*pieces: np.ndarray) -> np.ndarray:
    return np.concatenate(pieces)
