from typing import Any

import numpy as np
from typing_extensions import disjoint_base

from marlcore._ext.game import Game

SIZE: int
MAX_UNITS: int
LEVELS: dict[str, int]
LAYERS: dict[str, int]
WEAPONS: dict[str, int]
READY_PHASE: int
LAST_PHASE: int
FLOAT_ROWS: tuple[str, ...]
INT_ROWS: tuple[str, ...]
RECRUIT_FIELDS: tuple[str, ...]

def plan_routes(level: np.ndarray) -> np.ndarray: ...

@disjoint_base
class BattleCore(Game):
    action_repeat: int
    @property
    def instruction_set(self) -> str | None: ...
    @property
    def avx2(self) -> bool: ...
    def _build(
        self,
        rules: dict[str, Any],
        terrain: Any,
        roster: np.ndarray,
        spiral: np.ndarray,
    ) -> None: ...
    def _episode(self, env: int) -> dict[str, Any]: ...
    def _obs_ranges(self, env: int) -> list[float]: ...
    def _heuristic(self, start: int, stop: int, approach: bool, legal: bool) -> np.ndarray: ...
    def _judge(
        self, env: int, before: np.ndarray, after: np.ndarray, clock: int
    ) -> dict[str, Any]: ...
