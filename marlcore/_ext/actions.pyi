from collections.abc import Sequence
from typing import final

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import disjoint_base

ILLEGAL_POLICIES: tuple[str, ...]

def draw_seed(generator: np.ndarray) -> int: ...

@disjoint_base
class Leaf:
    dtype: np.dtype
    source_dtype: np.dtype
    shape: tuple[int, ...]
    def __init__(
        self,
        dtype: DTypeLike,
        source_dtype: DTypeLike,
        shape: Sequence[int],
        first_slot: int,
        all_agents: int,
    ) -> None: ...
    def is_ready(self, value: object, envs: int) -> bool: ...

@final
class IntegerLeaf(Leaf):
    def __init__(
        self,
        dtype: DTypeLike,
        shape: Sequence[int],
        first_slot: int,
        all_agents: int,
        accepted: tuple[np.ndarray, np.ndarray],
        drawn: tuple[np.ndarray, np.ndarray],
        mask_parts: tuple[np.ndarray, np.ndarray, int],
    ) -> None: ...
    def store(
        self,
        source: np.ndarray,
        target: np.ndarray,
        active: np.ndarray,
        masks: np.ndarray | None,
        policy: int,
    ) -> tuple[int, str] | None: ...
    def sample(
        self, active: np.ndarray, masks: np.ndarray | None, generator: np.ndarray
    ) -> np.ndarray: ...

@final
class FloatLeaf(Leaf):
    def __init__(
        self,
        dtype: DTypeLike,
        shape: Sequence[int],
        first_slot: int,
        all_agents: int,
        drawn: tuple[np.ndarray, np.ndarray],
    ) -> None: ...
    store = IntegerLeaf.store
    sample = IntegerLeaf.sample
