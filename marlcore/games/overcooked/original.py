"""overcooked_ai's own simulator with the twin's agents and spaces: for scoring a policy on it.

This module needs pettingzoo, and overcooked_ai installed as docs/games/overcooked.md says.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from overcooked_ai_py.mdp.actions import Action
from overcooked_ai_py.mdp.overcooked_mdp import OvercookedGridworld
from pettingzoo import ParallelEnv

from marlcore.games.overcooked.game import HORIZON

COOKS = ("cook_0", "cook_1")


class Original(ParallelEnv):
    """A PettingZoo env of one of the original's layouts, from its usual start, without shaping."""

    def __init__(self, kitchen: str = "cramped_room", old_dynamics: bool = False) -> None:
        self.possible_agents, self.metadata = list(COOKS), {"name": "overcooked_ai"}
        self._mdp = OvercookedGridworld.from_layout_name(kitchen, old_dynamics=old_dynamics)
        self._seen, self._moves = Box(0, 255, (*self._mdp.shape, 26), np.uint8), Discrete(6)

    def observation_space(self, agent: str) -> Box:
        return self._seen

    def action_space(self, agent: str) -> Discrete:
        return self._moves

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        self.agents, self._score = list(COOKS), 0
        self._position = self._mdp.get_standard_start_state()
        return self._observations(), self._infos()

    def step(self, actions: dict[str, int]) -> tuple[Any, ...]:
        moves = [Action.ALL_ACTIONS[actions[cook]] for cook in COOKS]
        self._position, events = self._mdp.get_state_transition(self._position, moves)
        reward = sum(events["sparse_reward_by_agent"])
        self._score += reward
        if is_over := self._position.timestep == HORIZON:
            self.agents = []
        outcome = (dict.fromkeys(COOKS, value) for value in (reward, False, is_over))
        return self._observations(), *outcome, self._infos()

    def _observations(self) -> dict[str, np.ndarray]:
        planes = self._mdp.lossless_state_encoding(self._position, HORIZON)
        return dict(zip(COOKS, planes, strict=True))

    def _infos(self) -> dict[str, dict[str, int]]:
        return {cook: {"score": self._score} for cook in COOKS}
