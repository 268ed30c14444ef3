import numpy as np
from typing_extensions import disjoint_base

from marlcore._ext.game import Game

@disjoint_base
class MatrixCore(Game):
    def _configure(
        self,
        payoffs: np.ndarray,
        following: np.ndarray,
        choices: tuple[int, ...],
        rounds: int,
        shows_actions: bool,
    ) -> int: ...
