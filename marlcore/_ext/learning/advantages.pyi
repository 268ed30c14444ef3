import numpy as np

def advantages(
    reward: np.ndarray,
    value: np.ndarray,
    next_value: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    done: np.ndarray,
    valid: np.ndarray,
    active: np.ndarray | None,
    next_active: np.ndarray | None,
    gamma: float,
    lam: float,
) -> np.ndarray: ...
