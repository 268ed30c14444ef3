"""The picture of `foraging`: square players and round foods, each with its level."""

from __future__ import annotations

import numpy as np

from marlcore.games.canvas import BACKGROUND, GREEN, PLAYERS
from marlcore.games.squares import centre_of, draw_square, ruled_canvas, write_number

_COLORS = [color for color in PLAYERS if color != GREEN]  # foods are green


def draw_field(
    size: tuple[int, int], foods: np.ndarray, players: np.ndarray, sight: float
) -> np.ndarray:
    """Foods and players are `[n, (row, column, level)]`. A `sight` of NaN is the whole field."""
    canvas = ruled_canvas(*size)
    colors = [_COLORS[index % len(_COLORS)] for index in range(len(players))]
    if sight < max(size) - 1:
        for (row, col, _), color in zip(players.tolist(), colors, strict=True):
            low = max(col - sight, 0), -min(row + sight + 1, size[0])
            high = min(col + sight + 1, size[1]), -max(row - sight, 0)
            canvas.rectangle(low, high, color, 0.12)
    for row, col, level in foods.tolist():
        canvas.disc(centre_of(row, col), 0.4, GREEN)
        write_number(canvas, centre_of(row, col), str(level), BACKGROUND)
    for index, (row, col, level) in enumerate(players.tolist()):
        beneath = (players[:index, :2] == (row, col)).all(1).sum()  # they show as rims
        draw_square(canvas, row, col, 0.42 * 0.8**beneath, colors[index])
        write_number(canvas, centre_of(row, col), str(level), BACKGROUND)
    return canvas.image
