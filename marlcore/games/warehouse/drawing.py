"""The picture of `warehouse`: shelves, requests in yellow, green goals, and robots as arrows."""

from __future__ import annotations

import numpy as np

from marlcore._ext.games.warehouse.core import CELL
from marlcore.games.canvas import BACKGROUND, GREEN, GREY, PLAYERS, WHITE, YELLOW
from marlcore.games.squares import centre_of, draw_square, ruled_canvas
from marlcore.games.warehouse.plans import HEADINGS

_COLORS = [color for color in PLAYERS if color not in (GREEN, YELLOW)]
_ARROW = np.array([0.27, -0.17 + 0.2j, -0.17 - 0.2j])  # heading along x


def draw_warehouse(plan: np.ndarray, cells: np.ndarray, robots: np.ndarray) -> np.ndarray:
    """One env's rows. A shelf that is carried has a white rim, and its robot is drawn over it."""
    canvas, width = ruled_canvas(*plan.shape), plan.shape[1]
    for (row, col), mark in np.ndenumerate(plan):
        code = cells[row * width + col]
        if mark == "g":
            draw_square(canvas, row, col, 0.5, GREEN, 0.6)
        if code & CELL["loaded"]:
            draw_square(canvas, row, col, 0.49, WHITE)
        if code & CELL["shelf_bits"]:
            draw_square(canvas, row, col, 0.41, YELLOW if code & CELL["requested"] else GREY)
        elif mark == "x":
            draw_square(canvas, row, col, 0.41, GREY, 0.2)
    directions = [complex(dx, -dy) for dy, dx in HEADINGS.values()]
    for index, (cell, heading, *_) in enumerate(robots.tolist()):
        centre = centre_of(*divmod(cell, width))
        corners = complex(*centre) + _ARROW * directions[heading]
        canvas.disc(centre, 0.35, _COLORS[index % len(_COLORS)])
        canvas.polygon(np.column_stack([corners.real, corners.imag]), BACKGROUND)
    return canvas.image
