"""OpenSpiel's own Hanabi, through Shimmy, with the twin's spaces: for scoring a policy on it.

This module needs `pip install open_spiel shimmy pettingzoo`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from pettingzoo.utils import BaseWrapper
from shimmy.openspiel_compatibility import OpenSpielCompatibilityV0

from marlcore.compiled.settings import resolve_settings
from marlcore.games.hanabi.variants import SETTINGS, SMALL, Variant


class Original(BaseWrapper):
    """A PettingZoo env that takes the twin's keywords. OpenSpiel plays the game."""

    def __init__(self, **settings: Any) -> None:
        Variant.of(settings)  # OpenSpiel aborts the process on a setting that it cannot play
        values = resolve_settings("hanabi", SETTINGS, settings)
        if values.pop("shaping_weight"):
            raise ValueError("OpenSpiel's Hanabi has no shaping_weight")
        config = {name: value for name, value in values.items() if value is not None}
        super().__init__(OpenSpielCompatibilityV0(game_name="hanabi", config=config))
        self._space = Box(0, 1, self.env.observation_space("player_0").shape, np.uint8)

    def observation_space(self, agent: str) -> Box:
        return self._space

    def observe(self, agent: str) -> np.ndarray:
        """Shimmy's own observations are float64, and skip the move that ends a game."""
        seat = self.possible_agents.index(agent)
        return np.array(self.env.game_state.observation_tensor(seat), np.uint8)

    def step(self, action: Any) -> None:
        """Shimmy counts each deal against OpenSpiel's limit on moves, which cuts long games off."""
        self.env.game_length = 0
        super().step(action)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """OpenSpiel refuses a seed of 2**31 or more. Shimmy starts a new generator without one."""
        if seed is None and hasattr(self.env, "np_random"):
            seed = int(self.env.np_random.integers(2**31))
        super().reset(None if seed is None else seed % 2**31, options)


def small(**settings: Any) -> Original:
    """Hanabi-Small."""
    return Original(**{**SMALL, **settings})
