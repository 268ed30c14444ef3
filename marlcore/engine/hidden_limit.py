"""Finds a time limit that no attribute shows, from the episodes that it cuts short."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from marlcore.layout.comparison import same_values
from marlcore.layout.trees import tree_map

#: This many truncations count as a time limit, if all fall on one step and no episode is longer.
ENOUGH = 8


class HiddenLimit:
    """An env may truncate for other reasons, so the first early truncation gets only a warning."""

    def __init__(self, num_envs: int) -> None:
        self._longest = np.zeros(num_envs, np.int32)  # of each env's finished episodes
        self._has_warned = self._is_ruled_out = self._endings_differ = False
        self._length = self._count = 0
        self._first_ending: Any = None

    def check(self, info: dict[str, Any], asked: int, is_sure: bool = True) -> None:
        """Look at a step's info. Raise only if `asked` is sure to count the batch's steps."""
        lengths = info["episode_length"]
        np.maximum(self._longest, lengths, out=self._longest)
        if not np.count_nonzero(info["timeout"]):
            return
        early = np.flatnonzero(info["timeout"] & info["valid"] & (lengths < asked))
        if not len(early):
            return
        if is_sure and not self._is_ruled_out:
            self._weigh(info, early, asked)
        never_longer = early[lengths[early] == self._longest[early]]
        if len(never_longer) and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"max_episode_steps is {asked}, but the env itself truncated an episode after "
                f"{lengths[never_longer[0]]} steps. If that is a time limit, raise it where the "
                "env is made",
                RuntimeWarning,
                stacklevel=2,
            )

    def _weigh(self, info: dict[str, Any], early: np.ndarray, asked: int) -> None:
        lengths = info["episode_length"][early]
        length = self._length = self._length or int(lengths[0])
        is_outlasted = (
            self._longest.max() > length
            or ((info["episode_step"] >= length) & info["active"].any(1)).any()
        )
        if is_outlasted or (lengths != length).any():
            self._is_ruled_out = True
            return
        self._count += len(early)
        # Episodes that repeat each other would end on one step for any reason.
        for env in early[:ENOUGH].tolist():
            ending = tree_map(
                lambda rows, env=env: rows[env : env + 1].copy(), info["final"]["obs"]
            )
            self._first_ending = ending if self._first_ending is None else self._first_ending
            self._endings_differ |= not same_values(ending, self._first_ending)
        if self._count >= ENOUGH and self._endings_differ:
            raise ValueError(
                f"max_episode_steps is {asked}, but the env has truncated every episode that "
                f"reached {length} steps, so it has a limit of its own. Raise that where the env "
                "is made, or leave max_episode_steps out"
            )
