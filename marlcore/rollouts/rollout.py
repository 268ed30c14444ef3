"""A stretch of experience as `[time, env, ...]` arrays: its successors and its advantages."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from marlcore._ext.learning.advantages import advantages
from marlcore.engine.actions import as_numpy
from marlcore.layout.trees import tree_items, tree_map
from marlcore.rollouts.archive import save_arrays
from marlcore.validation import require_number


@dataclass(frozen=True)
class Boundary:
    """The successors that no row of a rollout shows: final frames, and those after its last step.

    Row i follows the step `[time[i], env[i]]`. `state` and `action_mask` are None if absent.
    `active` says who would move next, also after a timeout.
    """

    time: np.ndarray
    env: np.ndarray
    obs: Any
    state: Any
    action_mask: Any
    active: np.ndarray | None = None


@dataclass(frozen=True, repr=False)
class Rollout:
    """What `Collector.collect` returns. Its arrays are yours, and no later call changes them.

    Attributes:
        obs: What the policy saw. `state`, `action_mask`, `active` and `episode_step` go with it;
            the first two are None if the batch has none.
        actions: What the policy answered, in the dtypes of the action space. A slot that was not
            active has action 0.
        extras: The policy's extras.
        reward: Of the step. `terminated`, `truncated`, `done`, `timeout`, `valid`,
            `episode_return` and `episode_length` go with it.
        boundary: The successors that are not in the next row.
        turn_based: Whether the game has turns.
    """

    obs: Any
    state: Any
    action_mask: Any
    active: np.ndarray
    episode_step: np.ndarray
    actions: Any
    extras: dict[str, Any]
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    done: np.ndarray
    timeout: np.ndarray
    valid: np.ndarray
    episode_return: np.ndarray
    episode_length: np.ndarray
    boundary: Boundary
    turn_based: bool

    def __repr__(self) -> str:
        return "<Rollout of {} steps x {} envs x {} agents>".format(*self.reward.shape)

    @cached_property
    def next_obs(self) -> Any:
        """Each step's true successor: the final frame where `done`. It is built on first use."""
        return self.shift(self.obs, self.boundary.obs)

    @cached_property
    def next_state(self) -> Any:
        """As `next_obs`, or None."""
        return self.shift(self.state, self.boundary.state)

    @cached_property
    def next_action_mask(self) -> Any:
        """As `next_obs`, or None."""
        return self.shift(self.action_mask, self.boundary.action_mask)

    def shift(self, values: Any, at_boundary: Any) -> Any:
        """Give each step its successor's value, from those of the rows and of the boundary.

        With it, a critic runs once on each frame rather than on `obs` and again on `next_obs`.
        """

        def shifted(by_step: Any, last: Any) -> np.ndarray:
            by_step, last = as_numpy(by_step), as_numpy(last)
            expected = (len(self.boundary.time), *by_step.shape[2:])
            if by_step.shape[:2] != self.done.shape or last.shape != expected:
                raise ValueError(
                    f"shift needs values of {self.done.shape} steps and of {expected[0]} boundary "
                    f"rows, with the same later axes, not {by_step.shape} and {last.shape}"
                )
            following = np.empty_like(by_step)
            following[:-1] = by_step[1:]
            following[self.boundary.time, self.boundary.env] = last
            return following

        return None if values is None else tree_map(shifted, values, at_boundary)

    def advantages(
        self, value: Any, next_value: Any, gamma: float = 0.99, lam: float = 0.95
    ) -> np.ndarray:
        """Generalised advantage estimates: float32 `[time, env, agent]`, and 0 where not valid.

        Every slot is estimated, the dead too. In a turn-based game, the rewards that an agent
        gets while it waits belong to its last move, and `gamma` and `lam` apply once for each of
        its own moves. The value of a frame in which it waits has the coming discount in it, as
        `value` plus this result has, so train the critic on those frames too.

        Args:
            value: Of each step's frame, `[time, env, agent]`, or `[time, env]` for all agents.
            next_value: Likewise of its true successor. It is not read where `terminated`.
            gamma: The discount.
            lam: From 0, which trusts the critic, to 1, which trusts the rewards.
        """
        active = self.active if self.turn_based else None
        return advantages(
            self.reward,
            self._by_agent("value", value),
            self._by_agent("next_value", next_value),
            self.terminated,
            self.truncated,
            self.done,
            self.valid,
            active,
            self.shift(active, self.boundary.active),
            require_number("gamma", gamma, 0, 1),
            require_number("lam", lam, 0, 1),
        )

    def _by_agent(self, name: str, value: Any) -> np.ndarray:
        array, shape = as_numpy(value).astype(np.float32, copy=False), self.reward.shape
        if array.shape not in (shape, shape[:2], (*shape[:2], 1)):
            raise ValueError(
                f"{name} must have the shape {shape} or {shape[:2]}, not {array.shape}"
            )
        return np.broadcast_to(array.reshape(*shape[:2], -1), shape)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .npz dataset that `np.load` reads: each array and each successor by its name.

        The parts of a nested value have names such as `obs/scan` and `extras/log_prob`.
        """
        names = [field.name for field in fields(self) if field.name != "boundary"]
        names += ["next_obs", "next_state", "next_action_mask"]
        found = tree_items({name: getattr(self, name) for name in names})
        save_arrays(path, {"/".join(map(str, key)): a for key, a in found if a is not None})
