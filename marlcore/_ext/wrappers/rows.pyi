from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

def replace_rows(
    array: np.ndarray, rows: ArrayLike, envs: np.ndarray, agents: np.ndarray | None = None
) -> np.ndarray: ...
def count_clear(flags: np.ndarray) -> np.ndarray: ...
def ramp(steps: np.ndarray, length: float, agents: int) -> np.ndarray: ...
def count_returns(
    returns: np.ndarray, reward: np.ndarray, valid: np.ndarray, done: np.ndarray, steps: np.ndarray
) -> np.ndarray: ...
def has_wrapper_flags(roles: np.ndarray) -> bool: ...
def settle_flags(
    roles: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    given: np.ndarray,
    alive: np.ndarray,
    valid: np.ndarray,
    done: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]: ...
def note_roles(
    roles: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    alive: np.ndarray,
    steps: np.ndarray,
) -> None: ...
def discount(
    returns: np.ndarray, reward: np.ndarray, valid: np.ndarray, steps: np.ndarray, gamma: float
) -> None: ...
def group_sums(values: np.ndarray, groups: Iterable[slice]) -> np.ndarray: ...
