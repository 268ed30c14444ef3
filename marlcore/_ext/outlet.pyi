from collections.abc import Iterable
from typing import final

import numpy as np

from marlcore.engine.vector_env import StepResult
from marlcore.layout.columns import Layout

@final
class ColumnRows:
    def lent_spans(self) -> list[tuple[int, int]]: ...

@final
class Outlet:
    pooled: list[ColumnRows]
    start: int
    stop: int
    def __init__(
        self,
        layout: Layout,
        block: np.ndarray,
        start: int,
        stop: int,
        others: Iterable[Outlet] = (),
    ) -> None: ...
    def prepare(self, commands: np.ndarray | None = None) -> None: ...
    def collect(self, objects: dict[int, np.ndarray] | None = None) -> StepResult: ...
