from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import disjoint_base

from marlcore._ext.game import Game

BEAMS: int
MAX_RANGE: float
FIELD_OF_VIEW: float
NOISE_BOUND: int
MAX_CARS: int

@disjoint_base
class Lidar:
    def __init__(self, field: np.ndarray, resolution: float, origin: Sequence[float]) -> None: ...
    @property
    def uses_avx2(self) -> bool: ...
    def scan(self, poses: ArrayLike, plain: bool = False) -> np.ndarray: ...
    def clearance(self, points: ArrayLike) -> np.ndarray: ...

@disjoint_base
class RacingCore(Game):
    def _configure(
        self,
        walls: Lidar,
        grids: np.ndarray,
        line: np.ndarray,
        closed: bool,
        vehicle_values: Mapping[str, float],
        settings: Mapping[str, Any],
    ) -> None: ...
    def _standings(self, env: int) -> list[tuple[int, int, float, float, float, float]]: ...
