"""The curve of a run with a pool: a rating among players whose own ratings are fixed."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from marlcore.engine.vector_env import VectorEnv
from marlcore.rollouts import Score
from marlcore.rollouts.matches import play_match
from marlcore.rollouts.ratings import rating_by_start
from marlcore.training.policy import Policy
from marlcore.training.runs import checkpoint
from marlcore.training.runs.past import PastPolicies

_RUNGS = 3


class Ladder:
    """Random play is rated 0. Each scored policy may become a rung, with the rating that it got."""

    def __init__(self) -> None:
        self._past, self._ratings = PastPolicies(_RUNGS), np.zeros(_RUNGS)

    def add(self, policy: Policy, steps: int, rating: float) -> None:
        self._ratings[self._past.add(policy, steps)] = rating

    def rate(
        self, env: VectorEnv, policy: Policy, play: Callable[[Any], Score], seed: int
    ) -> np.ndarray:
        """Play each start in every seating against one rung. See `rating_by_start`.

        All draw their actions, since greedy players may repeat one game, which rates nobody.
        """
        places = np.argsort(self._past.steps)[::-1].tolist()  # few envs meet only the first
        rungs = [self._past.policies[place].variant(greedy=False) for place in places]
        match = play_match(env, policy.variant(greedy=False), [*rungs, "random"], play, seed)
        theirs = np.array([*self._ratings[places], 0])[match.others]
        return rating_by_start(match.points.mean(0), theirs)

    def state_dict(self) -> dict[str, Any]:
        return self._past.state_dict() | {"ratings": self._ratings}

    def load_state_dict(self, state: Mapping[str, Any], like: Policy) -> None:
        self._past.load_state_dict(state, like)
        self._ratings[:] = state["ratings"]


def stored_ladder(run: str | os.PathLike[str], policy: Policy) -> Ladder | None:
    """The ladder of the run whose policy that is, if it has one."""
    saved, ladder = checkpoint.read(run, ("ladder",)), Ladder()
    if "ladder" not in saved.state:
        return None
    with saved.unpacking():
        ladder.load_state_dict(saved.state["ladder"], policy)
    return ladder
