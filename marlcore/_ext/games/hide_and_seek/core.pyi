from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from typing_extensions import disjoint_base

from marlcore._ext.game import Game

LIMITS: dict[str, int]
SIZES: dict[str, float]
BODY_FIELDS: tuple[str, ...]
STATUS_FIELDS: tuple[str, ...]
EPISODE_FIELDS: tuple[str, ...]
LOCK_RULES: tuple[str, ...]
REWARD_TYPES: tuple[str, ...]
OBSERVATION_KEYS: tuple[str, ...]
WALL_ROWS: int
MEASURES: tuple[str, ...]

@disjoint_base
class Worlds:
    def __init__(
        self,
        hiders: int,
        agents: int,
        boxes: int,
        bodies: np.ndarray,
        status: np.ndarray,
        walls: np.ndarray,
        episode: np.ndarray,
    ) -> None: ...

@disjoint_base
class HideAndSeekCore(Game):
    def _configure(self, rules: Mapping[str, Any], keys: Sequence[str]) -> None: ...
    def _settle_scene(
        self, bodies: np.ndarray, status: np.ndarray, walls: np.ndarray, episode: np.ndarray
    ) -> tuple[int, int] | None: ...
    def _script(self, start: int, stop: int) -> np.ndarray: ...
    def _prep_steps(self, env: int) -> float: ...
