"""The picture of `foraging`: square players and round foods, each with its level."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from marlcore.games.canvas import BACKGROUND, GREEN, PLAYERS, Canvas
from marlcore.games.squares import centre_of, draw_square, ruled_canvas

_COLORS = [color for color in PLAYERS if color != GREEN]  # foods are green
#: The points that a pen passes to write each digit. They are numbered in three rows of two.
_STROKES = (
    "01540",
    "15",
    "013245",
    "0132354",
    "02315",
    "102354",
    "104532",
    "015",
    "0154023",
    "320154",
)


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
        _write_level(canvas, row, col, level)
    for index, (row, col, level) in enumerate(players.tolist()):
        beneath = (players[:index, :2] == (row, col)).all(1).sum()  # they show as rims
        draw_square(canvas, row, col, 0.42 * 0.8**beneath, colors[index])
        _write_level(canvas, row, col, level)
    return canvas.image


def _write_level(canvas: Canvas, row: int, col: int, level: int) -> None:
    (x, y), digits = centre_of(row, col), str(level)
    pitch = min(0.36, 0.66 / len(digits))
    for place, digit in enumerate(digits):
        left = x + pitch * (place - (len(digits) - 1) / 2 - (0.6 if digit == "1" else 0.3))
        pads = [divmod(int(corner), 2) for corner in _STROKES[int(digit)]]
        points = [(left + 0.6 * pitch * across, y + 0.2 * (1 - down)) for down, across in pads]
        for start, end in pairwise(points):
            canvas.line(start, end, BACKGROUND, max(0.07 / canvas.pixel, 1))
