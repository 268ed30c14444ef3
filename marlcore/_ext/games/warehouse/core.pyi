from collections.abc import Mapping

import numpy as np
from typing_extensions import disjoint_base

from marlcore._ext.game import Game

ROBOT_LIMIT: int
CELL: dict[str, int]
OBSERVATION_TYPES: tuple[str, ...]
REWARD_TYPES: tuple[str, ...]

@disjoint_base
class WarehouseCore(Game):
    def _configure(
        self,
        tables: Mapping[str, np.ndarray],
        robots: int,
        msg_bits: int,
        reward_type: str,
        observation_type: str,
        normalised: bool,
        limit: int,
    ) -> None: ...
    def _script(self, start: int, stop: int) -> np.ndarray: ...
