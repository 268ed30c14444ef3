"""`cartpole`: Gymnasium's CartPole-v1, the yardstick that every other library also has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete

from marlcore._ext.games.cartpole.core import LIMITS, CartPoleCore
from marlcore.compiled.settings import Setting
from marlcore.games.cartpole.drawing import draw_cartpole
from marlcore.games.declared import DeclaredGame
from marlcore.games.keys import in_order
from marlcore.games.memory import Field
from marlcore.layout.spec import Spec


class CartPole(CartPoleCore, DeclaredGame):
    """Balance a pole on a cart, as in Gymnasium's CartPole-v1."""

    keyboard = in_order(left="push left", right="push right")
    reset_options = ()
    settings: ClassVar[Mapping[str, Setting]] = {
        "sutton_barto_reward": Setting(False, "pay -1 for falling, and nothing else")
    }

    def setup(self, sutton_barto_reward: bool) -> Spec:
        reach = (-1e30, 1e30)  # beyond where a step leads from the largest state
        state = Field(np.float64, (4,), -1e6, 1e6, reach=reach, in_scene=False, settable=True)
        self.declare({"state": state})
        self._configure(sutton_barto_reward)
        high = np.array([2 * LIMITS[0], np.inf, 2 * LIMITS[1], np.inf], np.float32)
        return Spec(
            ["agent_0"], Box(-high, high), Discrete(2), max_episode_steps=500, render_fps=50
        )

    def draw(self, env: int) -> np.ndarray:
        return draw_cartpole(self.memory["state"][env])
