import numpy as np
from typing_extensions import disjoint_base

from marlcore._ext.game import Game

TEAM_LIMIT: int
FATES: dict[str, int]
SIZES: dict[str, float]
TOP_SPEEDS: dict[str, tuple[float, float, float]]

@disjoint_base
class SwarmCore(Game):
    def _configure(
        self,
        blues: int,
        reds: int,
        scripted: str | None,
        joint: bool,
        starts: np.ndarray,
    ) -> None: ...
    def _script(self, start: int, stop: int) -> np.ndarray: ...
