from collections.abc import Mapping, Sequence

import numpy as np
from typing_extensions import disjoint_base

from marlcore._ext.game import Game

SIDE_LIMIT: int
IDLE: int
TILES: dict[str, int]
ITEMS: dict[str, int]
INGREDIENTS: dict[str, int]

@disjoint_base
class OvercookedCore(Game):
    def _configure(
        self,
        tiles: np.ndarray,
        starts: Sequence[int],
        holder_cells: Sequence[int],
        prices: Sequence[float],
        cook_times: Sequence[int],
        shaping: Sequence[float],
        usual: Mapping[str, np.ndarray],
        horizon: int,
    ) -> None: ...
    def _script(self, start: int, stop: int, aims: np.ndarray) -> np.ndarray: ...
