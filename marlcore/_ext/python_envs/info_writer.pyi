from typing import final

import numpy as np

from marlcore.layout.trees import Path
from marlcore.python_envs.info_store import Loose

MAX_DEPTH: int

@final
class InfoWriter:
    loose: list[Loose]
    def __init__(self, *args: object, **kwargs: object) -> None: ...
    def __len__(self) -> int: ...
    def add_column(
        self, path: Path, per_agent: bool, values: np.ndarray, present: np.ndarray
    ) -> None: ...
    def clear(self, start: int, stop: int) -> None: ...
