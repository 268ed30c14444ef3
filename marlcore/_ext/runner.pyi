import numpy as np

from marlcore._ext.game import Game
from marlcore.layout import Layout

STEP: int
RESET: int
HOLD: int
REBUILT: int
AUTORESET_MODES: tuple[str, ...]

class Runner:
    def __init__(
        self,
        game: Game,
        layout: Layout,
        block: np.ndarray,
        autoreset: str,
        step_limit: int | None,
        tiled: bool = True,
    ) -> None: ...
    def run(self, start: int, stop: int, first: int) -> None: ...
