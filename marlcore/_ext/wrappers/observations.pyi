import numpy as np

EPSILON: float

def push_frames(
    ring: np.ndarray,
    frames: np.ndarray,
    steps: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray | None = None,
) -> np.ndarray | None: ...
def read_stacks(
    ring: np.ndarray, steps: np.ndarray, envs: np.ndarray, out: np.ndarray
) -> np.ndarray: ...
def join_rows(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> np.ndarray: ...
def write_choices(
    out: np.ndarray, start: int, values: np.ndarray, parts: np.ndarray, envs: np.ndarray | None
) -> None: ...
def clear_idle(
    out: np.ndarray, first: int, acted: np.ndarray, steps: np.ndarray, envs: np.ndarray
) -> None: ...
def add_samples(
    values: np.ndarray,
    alive: np.ndarray | None,
    first_slot: int,
    envs: np.ndarray | None,
    count: np.ndarray,
    mean: np.ndarray,
    var: np.ndarray,
) -> bool: ...
def standardize(
    values: np.ndarray,
    alive: np.ndarray | None,
    first_slot: int,
    mean: np.ndarray,
    var: np.ndarray,
    clip: float,
    out: np.ndarray,
) -> np.ndarray: ...
