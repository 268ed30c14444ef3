"""`cartpole`: Gymnasium's CartPole-v1, the yardstick that every other library also has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from marlcore._ext.games.cartpole.core import LIMITS, CartPoleCore
from marlcore.games.cartpole.drawing import draw_cartpole
from marlcore.layout.spec import Spec


class CartPole(CartPoleCore):
    """Balance a pole on a cart, as in Gymnasium's CartPole-v1."""

    def setup(self) -> Spec:
        self._allocate()
        high = np.array([2 * LIMITS[0], np.inf, 2 * LIMITS[1], np.inf], np.float32)
        return Spec(
            ["agent_0"], Box(-high, high), Discrete(2), max_episode_steps=500, render_fps=50
        )

    def parse_attribute(self, name: str, value: Any) -> Mapping[str, Any]:
        if name != "state":
            return super().parse_attribute(name, value)
        state = np.asarray(value, np.float64)
        if state.shape != (4,) or not (np.abs(state) < 1e6).all():
            raise ValueError(f"state must be four numbers, each below 1e6 in size, not {value!r}")
        return {"state": state}

    def draw(self, env: int) -> np.ndarray:
        return draw_cartpole(self.memory["state"][env])
