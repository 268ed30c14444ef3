import numpy as np

from marlcore._ext.game import Game

def start_episode(game: Game) -> None: ...
def observe_into(
    game: Game,
    memory: np.ndarray,
    obs_places: np.ndarray,
    mask_places: np.ndarray,
    offsets: np.ndarray,
    first_state: int,
    first_info: int,
    flags: np.ndarray,
) -> None: ...
