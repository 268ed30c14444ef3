"""Drawing a board of square cells, whose row 0 is at the top."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from marlcore.games.canvas import FIELD, GRID, Canvas, Color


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
