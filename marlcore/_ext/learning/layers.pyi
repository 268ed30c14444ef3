from typing import Any, final

import numpy as np

@final
class DensePass:
    def __init__(
        self, inputs: np.ndarray, alive: np.ndarray | None, layers: list[Any], keeps: bool
    ) -> None: ...
    def forward(self) -> np.ndarray: ...
    def backward(self, by_outputs: np.ndarray, reaches_inputs: bool) -> list[Any]: ...

@final
class GruPass:
    def __init__(
        self,
        inputs: np.ndarray,
        alive: np.ndarray | None,
        starts: np.ndarray,
        weights: list[np.ndarray],
        keeps: bool,
    ) -> None: ...
    def forward(self, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
    def backward(
        self, by_outputs: np.ndarray, by_memory: np.ndarray, reaches_inputs: bool
    ) -> list[Any]: ...
