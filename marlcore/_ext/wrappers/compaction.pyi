import numpy as np

PATH: str

def may_overlap(a: np.ndarray, b: np.ndarray) -> bool: ...
def move_rows(
    values: np.ndarray, alive: np.ndarray, fill: np.ndarray | None, out: np.ndarray, expand: bool
) -> None: ...
def sort_matrices(
    fire: np.ndarray, row_alive: np.ndarray, col_alive: np.ndarray, out: np.ndarray
) -> None: ...
