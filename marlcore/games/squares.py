"""Drawing a board of square cells, whose row 0 is at the top."""

from __future__ import annotations

from functools import lru_cache
from itertools import pairwise

import numpy as np

from marlcore.games.canvas import FIELD, GRID, Canvas, Color, Point

#: The points that a pen passes to write each sign. They are numbered in three rows of two.
_STROKES = {
    "0": "01540", "1": "15", "2": "013245", "3": "0132354", "4": "02315", "5": "102354",
    "6": "104532", "7": "015", "8": "0154023", "9": "320154", "-": "23", ".": "55",
}  # fmt: skip


def ruled_canvas(rows: int, cols: int) -> Canvas:
    """An empty board. A cell is one unit wide, and y falls from 0 at the top."""
    return Canvas(*_view(rows, cols), _empty_board(rows, cols))


def centre_of(row: int, col: int) -> tuple[float, float]:
    return col + 0.5, -row - 0.5


def draw_square(
    canvas: Canvas, row: int, col: int, reach: float, color: Color, alpha: float = 1
) -> None:
    """A square in the middle of a cell, which a `reach` of 0.5 fills."""
    x, y = centre_of(row, col)
    canvas.rectangle((x - reach, y - reach), (x + reach, y + reach), color, alpha)


def write_number(canvas: Canvas, centre: Point, text: str, color: Color, size: float = 1) -> None:
    """Digits, a minus and a point, which fit in a cell at a `size` of 1."""
    (x, y), pitch = centre, min(0.36 * size, 0.66 / len(text))
    for place, sign in enumerate(text):
        left = x + pitch * (place - (len(text) - 1) / 2 - (0.6 if sign in "1." else 0.3))
        pads = [divmod(int(corner), 2) for corner in _STROKES[sign]]
        points = [(left + 0.6 * pitch * dx, y + 0.2 * size * (1 - down)) for down, dx in pads]
        for start, end in pairwise(points):
            canvas.line(start, end, color, max(0.07 * size**2 / canvas.pixel, 1))


def _view(rows: int, cols: int) -> tuple[tuple[float, float], tuple[float, float], int]:
    pixels = min(max(384, 16 * max(rows, cols)), 1024)
    return (-0.1, -rows - 0.1), (cols + 0.1, 0.1), pixels


@lru_cache(8)
def _empty_board(rows: int, cols: int) -> np.ndarray:
    canvas = Canvas(*_view(rows, cols))
    canvas.rectangle((0, -rows), (cols, 0), FIELD)
    for row in range(rows + 1):
        canvas.line((0, -row), (cols, -row), GRID, 1)
    for col in range(cols + 1):
        canvas.line((col, 0), (col, -rows), GRID, 1)
    return canvas.image
