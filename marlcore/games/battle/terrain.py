"""The ground as the compiled battle reads it."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from marlcore._ext.games.battle.core import LEVELS, SIZE, plan_routes
from marlcore.games.battle.catalog import TERRAINS

_LEVEL_OF = {"#": "void", ".": "low", "e": "low", "r": "ramp", "H": "high", "h": "high"}
# These are nominal, as the game's own height bytes are not published.
_HEIGHTS = {"void": 0.4375, "low": 0.5, "ramp": 0.53125, "high": 0.5625}


@dataclass(frozen=True)
class Terrain:
    name: str
    level: np.ndarray  # uint8 [y, x], of LEVELS
    height: np.ndarray  # float32 [y, x]
    box: tuple[list[int], list[int]]  # These corners (x, y) enclose the walkable cells.
    has_cliffs: bool
    routes: np.ndarray | None  # It is None where every way is straight.

    def is_walkable(self, x: float, y: float) -> bool:
        return 0 <= x < SIZE and 0 <= y < SIZE and self.level[int(y), int(x)] != LEVELS["void"]


@functools.cache
def load_terrain(name: str) -> Terrain:
    # The strip's edges are closed, as in SMAClite. Elsewhere, closing them would cut the corridor.
    level_of = _LEVEL_OF | {"e": "void"} if name == "strip" else _LEVEL_OF
    cells = [[level_of[cell] for cell in row] for row in TERRAINS[name]]
    level = np.array([[LEVELS[cell] for cell in row] for row in cells], np.uint8)
    height = np.array([[_HEIGHTS[cell] for cell in row] for row in cells], np.float32)
    walkable = np.argwhere(LEVELS["void"] != level.T)
    low, high = walkable.min(0).tolist(), (walkable.max(0) + 1).tolist()
    plain = (level[low[1] : high[1], low[0] : high[0]] == LEVELS["low"]).all()
    has_cliffs = bool((level == LEVELS["high"]).any())
    return Terrain(
        name, level, height, (low, high), has_cliffs, None if plain else plan_routes(level)
    )


@functools.cache
def spiral() -> np.ndarray:
    """Return a square lattice, int8 `[offset, 2]`, nearest points first and then anticlockwise."""
    x, y = np.mgrid[-64:65, -64:65].reshape(2, -1)
    order = np.lexsort((np.arctan2(y, x), x * x + y * y))
    return np.stack([x[order], y[order]], axis=1).astype(np.int8)
