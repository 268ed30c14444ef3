from typing import final

import numpy as np

from marlcore._ext.game import Game
from marlcore.layout.columns import Layout

STEP: int
RESET: int
HOLD: int
STOP: int
REBUILT: int
AUTORESET_MODES: tuple[str, ...]

@final
class Runner:
    def __init__(
        self,
        game: Game,
        layout: Layout,
        block: np.ndarray,
        autoreset: str,
        step_limit: int | None,
        tiled: bool = True,
        action_repeat: int = 1,
    ) -> None: ...
    def run(self, start: int, stop: int, first: int) -> None: ...
