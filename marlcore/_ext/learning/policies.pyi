from collections.abc import Sequence

import numpy as np
from typing_extensions import disjoint_base

@disjoint_base
class Choices:
    def __init__(
        self,
        logits: np.ndarray,
        mask: np.ndarray | None,
        counts: Sequence[int] | np.ndarray,
        active: np.ndarray | None = None,
    ) -> None: ...
    def draw(self, generator: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
    def best(self, epsilon: float, generator: np.ndarray) -> np.ndarray: ...
    def judge(self, choices: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
    def gradient(self, by_log_prob: np.ndarray, by_entropy: np.ndarray) -> np.ndarray: ...

def standardise(
    values: np.ndarray,
    frames: np.ndarray,
    alive: np.ndarray | None,
    first_slot: int,
    agents: int,
    mean: np.ndarray,
    scale: np.ndarray,
    clip: float,
    names: bool,
) -> np.ndarray: ...
