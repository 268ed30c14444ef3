from typing import final

import numpy as np
from numpy.typing import DTypeLike

SMALL_BYTES: int

@final
class Recycler:
    def __init__(self, num_envs: int) -> None: ...
    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray: ...
    def spread(self, rows: np.ndarray, envs: np.ndarray) -> np.ndarray: ...
