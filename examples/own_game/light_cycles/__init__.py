"""Importing this package adds "light_cycles" to `marlcore.make`."""

from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete

import marlcore
from light_cycles.rules import Rules
from marlcore.games import Setting, Spec
from marlcore.games.canvas import FIELD, PLAYERS, WHITE, Canvas


class LightCycles(Rules):
    """Each player leaves a wall behind it, and the last one moving wins."""

    settings: ClassVar = {
        "players": Setting(4, "how many ride", low=2, high=64),
        "size": Setting(12, "cells along each side", low=4, high=256),
        "sight": Setting(2, "how many cells a player sees each way", low=1, high=16),
    }
    reset_options = ("starts",)  # marlcore refuses other names

    def setup(self, players: int, size: int, sight: int) -> Spec:
        if size < 2 * players:
            raise ValueError(f"{players} players need a size of at least {2 * players}, not {size}")
        self.configure(players, size, sight)
        return Spec(
            agents=[f"player_{i}" for i in range(players)],
            observation_space=Box(0, 1, (2 * sight + 1, 2 * sight + 1), np.uint8),
            action_space=Discrete(4),
            state_space=Box(0, players, (size, size), np.uint8),
            masks=True,
            render_fps=8,
        )

    def parse_options(self, options: dict) -> dict:
        (size, _), players = self.memory["grid"].shape[1:], self.memory["living"].shape[1]
        starts = np.asarray(options["starts"])
        if starts.shape != (players,) or not np.isin(starts, range(size)).all():
            raise ValueError(f"starts needs {players} rows, each from 0 to {size - 1}")
        return {"starts": starts + 1}  # as 0 means that none was given

    def draw(self, env: int) -> np.ndarray:
        grid, heads, living = (self.memory[name][env] for name in ("grid", "heads", "living"))
        canvas = Canvas((-0.5, -0.5), np.add(grid.shape, 0.5))
        canvas.rectangle((0, 0), grid.shape, FIELD)
        for cell in np.argwhere(grid):
            color = PLAYERS[(grid[tuple(cell)] - 1) % len(PLAYERS)]
            canvas.rectangle(cell + 0.05, cell + 0.95, color)
        for head, is_living in zip(heads, living, strict=True):
            (canvas.disc if is_living else canvas.cross)(head + 0.5, 0.3, WHITE)
        return canvas.image


marlcore.register("light_cycles", LightCycles)
