"""Reading a scene from lbforaging."""

from __future__ import annotations

from typing import Any

import numpy as np


def read_scene(original: Any) -> dict[str, Any]:
    """The position of a `ForagingEnv`."""
    if original.players[0].position is None:
        raise ValueError("this lbforaging env has no position yet; reset it first")
    field = original.field
    return {
        "field_size": list(field.shape),
        "foods": [_piece(*cell, field[tuple(cell)]) for cell in np.argwhere(field)],
        "players": [_piece(*player.position, player.level) for player in original.players],
        "food_spawned": int(original._food_spawned),
        "episode_steps": int(original.current_step),
    }


def _piece(*numbers: Any) -> dict[str, int]:
    return dict(zip(("row", "col", "level"), map(int, numbers), strict=True))
