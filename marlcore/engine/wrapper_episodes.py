"""The books of a wrapper that changes rewards or flags: its returns, and the endings it causes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marlcore._ext.wrappers.rows import FLAGGED, TOOK_PART, count_returns, note_roles
from marlcore.engine.frames import Outcome
from marlcore.layout.spec import by_slot

_FLAGGED_HERE = 4  # a third bit of a role: the flag was the wrapper's, not the env's


@dataclass(frozen=True)
class EpisodeBooks:
    """Both arrays are `[env, slot]`, also where an inner wrapper moves agents between rows.

    Attributes:
        returns: The sum of the wrapper's rewards in the running episode.
        roles: Bits that say whether the agent has taken part, and has had its flag.
    """

    returns: np.ndarray
    roles: np.ndarray

    def rows(self, envs: slice) -> EpisodeBooks:
        return EpisodeBooks(self.returns[envs], self.roles[envs])

    def has_own_flags(self) -> bool:
        """Whether the wrapper has flagged an agent in some running episode."""
        return bool(self.roles.max() >= _FLAGGED_HERE)

    def settle_flags(
        self, outcome: Outcome, inner_flags: np.ndarray, alive: np.ndarray, order: np.ndarray | None
    ) -> np.ndarray:
        """Let each agent keep one flag, and end the episodes in which none is left to play.

        Args:
            outcome: The wrapper's, changed in place.
            inner_flags: Bool `[env, row]`, the flags that the wrapped env gave.
            alive: Bool `[env, slot]`, in the frame that follows.
            order: The slot of each row of the flags, or None where they are in slot order.

        Returns:
            Bool `[env]`: the episodes that end here, though the wrapped env would go on.
        """
        roles = self.roles if order is None else np.take_along_axis(self.roles, order, 1)
        alive = alive if order is None else np.take_along_axis(alive, order, 1)
        may_flag = (roles & FLAGGED == 0) & (outcome["valid"] | outcome["done"])[:, None]
        is_present = (roles & TOOK_PART != 0) | (alive & ~outcome["done"][:, None]) | inner_flags
        terminated = np.asarray(outcome["terminated"], bool) & may_flag & is_present
        truncated = np.asarray(outcome["truncated"], bool) & may_flag & is_present & ~terminated
        flags = terminated | truncated
        roles = roles | np.uint8(_FLAGGED_HERE) * (flags & ~inner_flags)
        nobody_left = ~(alive & may_flag & ~flags).any(1)
        ended = nobody_left & (roles & _FLAGGED_HERE).any(1) & outcome["valid"] & ~outcome["done"]
        owed = ended[:, None] & is_present & may_flag & ~flags  # the dead that had no flag yet
        is_cut = truncated.any(1, keepdims=True)
        outcome["terminated"] = terminated | (owed & ~is_cut)
        outcome["truncated"] = truncated | (owed & is_cut)
        outcome["done"] = outcome["done"] | ended
        outcome["timeout"] = outcome["done"] & outcome["truncated"].any(1)
        self.roles[...] = roles if order is None else by_slot(roles, order)
        return ended

    def record(
        self, outcome: Outcome, alive: np.ndarray, steps: np.ndarray, order: np.ndarray | None
    ) -> None:
        """Enter a settled outcome, and give it the returns of the episodes that it ends.

        `alive`, by slot, and `steps` are of the frame that follows.
        """
        reward, terminated, truncated = (outcome[k] for k in ("reward", "terminated", "truncated"))
        if order is not None:
            reward, terminated, truncated = (
                by_slot(array, order) for array in (reward, terminated, truncated)
            )
        if np.shape(terminated) == np.shape(truncated) == alive.shape == self.roles.shape:
            note_roles(self.roles, terminated, truncated, alive, steps)
        outcome["episode_return"] = count_returns(
            self.returns, reward, outcome["valid"], outcome["done"], steps
        )
