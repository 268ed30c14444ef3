from typing import Any

import numpy as np

from marlcore._ext.game import Game

SIZE: int
MAX_UNITS: int
LEVELS: dict[str, int]
LAYERS: dict[str, int]
WEAPONS: dict[str, int]
REAL_ROWS: tuple[str, ...]
WHOLE_ROWS: tuple[str, ...]
RECRUIT_FIELDS: tuple[str, ...]

def plan_routes(level: np.ndarray) -> np.ndarray: ...

class BattleCore(Game):
    @property
    def avx2(self) -> bool: ...
    def _build(
        self,
        rules: dict[str, Any],
        terrain: Any,
        roster: np.ndarray,
        spiral: np.ndarray,
        reports_limit: bool,
    ) -> None: ...
    def _heuristic(self, start: int, stop: int, approach: bool, legal: bool) -> np.ndarray: ...
    def _judge(self, before: np.ndarray, after: np.ndarray, clock: int) -> dict[str, Any]: ...
