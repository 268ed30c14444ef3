from collections.abc import Iterable
from typing import Any

import numpy as np
from typing_extensions import disjoint_base

from marlcore._ext.game import Game

LIMITS: dict[str, int]
MOVE_KINDS: dict[str, int]

@disjoint_base
class HanabiCore(Game):
    def _configure(self, variant: Any) -> tuple[int, int, int]: ...
    def _replay(
        self, deck: bytes, stacked: int, first_player: int, moves: Iterable[int]
    ) -> tuple[np.ndarray, int]: ...
    def scripted_actions(self, start: int, stop: int) -> np.ndarray: ...
