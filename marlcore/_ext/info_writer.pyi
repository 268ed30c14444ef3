import numpy as np

from marlcore.infos import Loose
from marlcore.trees import Path

MAX_DEPTH: int

class InfoWriter:
    loose: list[Loose]
    def __len__(self) -> int: ...
    def add_column(
        self, path: Path, per_agent: bool, values: np.ndarray, present: np.ndarray
    ) -> None: ...
    def clear(self, start: int, stop: int) -> None: ...
