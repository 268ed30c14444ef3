from collections.abc import Sequence

import numpy as np
from typing_extensions import disjoint_base

from marlcore._ext.game import Game

FIRST_PORT: int
PORT_KINDS: tuple[str, ...]
SLOTS: dict[str, int]
SCRATCH_BYTES: int
ADDRESSES: dict[str, int]

def draw_unit(state: np.ndarray) -> float: ...
def draw_normal(state: np.ndarray) -> float: ...
def draw_below(state: np.ndarray, count: int) -> int: ...

@disjoint_base
class CallbackGame(Game):
    def allocate_flags(self, agents: int) -> None: ...
    def connect(
        self,
        records: np.ndarray,
        kinds: Sequence[int],
        rows: Sequence[Sequence[tuple[int, int, int]]],
        sizes: Sequence[int],
        starts: np.ndarray,
        first_of_frame: int,
        is_direct: bool,
        step_limit: int,
        python_scratch: np.ndarray | None,
    ) -> None: ...
    def use_code(
        self,
        entry: int,
        constants: np.ndarray,
        layouts: np.ndarray,
        table_size: int,
        needs_scratch: bool,
    ) -> None: ...
    def use_arenas(self, arenas: np.ndarray) -> None: ...
    def run_scripted(
        self, entry: int, start: int, stop: int, actions: list[np.ndarray]
    ) -> None: ...
