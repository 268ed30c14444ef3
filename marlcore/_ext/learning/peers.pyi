from collections.abc import Callable
from typing import final

import numpy as np

PLACE_BYTES: int

@final
class Exchange:
    def __init__(
        self, memory: np.ndarray, rank: int, size: int, watch: Callable[[], None]
    ) -> None: ...
    def sum(self, values: np.ndarray) -> None: ...
