from collections.abc import Sequence

import numpy as np
from typing_extensions import disjoint_base

@disjoint_base
class Choices:
    def __init__(
        self, logits: np.ndarray, mask: np.ndarray | None, counts: Sequence[int] | np.ndarray
    ) -> None: ...
    def draw(self, generator: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
    def best(self, epsilon: float, generator: np.ndarray) -> np.ndarray: ...
    def ppo_gradient(
        self,
        choices: np.ndarray,
        advantage: np.ndarray,
        offset: np.ndarray,
        clip: float,
        entropy_weight: float,
        scale: float,
    ) -> tuple[np.ndarray, np.ndarray, float, float]: ...

def gather(
    values: np.ndarray,
    rows: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    clip: float,
    names: int,
) -> np.ndarray: ...
