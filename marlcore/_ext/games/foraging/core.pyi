import numpy as np
from typing_extensions import disjoint_base

from marlcore._ext.game import Game

PIECE_LIMIT: int

@disjoint_base
class ForagingCore(Game):
    def _configure(
        self,
        rows: int,
        cols: int,
        player_levels: np.ndarray,
        food_levels: np.ndarray,
        starts: str,
        grid: bool,
        shows_levels: bool,
        limit: int,
    ) -> None: ...
    def _script(self, start: int, stop: int) -> np.ndarray: ...
