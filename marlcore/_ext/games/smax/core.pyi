from typing import Any

import numpy as np
from typing_extensions import disjoint_base

from marlcore._ext.game import Game

SIDE_LIMIT: int
TYPE_LIMIT: int
MOVES: int
SEEN_WIDTH: int
OWN_WIDTH: int
CONE_SLOTS: int

@disjoint_base
class SmaxCore(Game):
    @property
    def instruction_set(self) -> str | None: ...
    def _configure(
        self, settings: dict[str, Any], types: np.ndarray, line_up: np.ndarray, limit: int
    ) -> None: ...
    def _impose(self, draws: np.ndarray) -> None: ...
    def _script(self, start: int, actions: np.ndarray) -> None: ...
