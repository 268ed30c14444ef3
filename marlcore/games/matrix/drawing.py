"""The picture of `matrix`: each stage's table, with the first player's actions as rows."""

from __future__ import annotations

import numpy as np

from marlcore.games.canvas import GREEN, RED, WHITE, YELLOW
from marlcore.games.matrix.tables import Stages
from marlcore.games.squares import centre_of, draw_square, ruled_canvas, write_number

MOST_SHOWN = 8  # rows, and columns


def draw_tables(stages: Stages, stage: int, last_actions: np.ndarray) -> np.ndarray:
    """Further players are held at their last actions, and a large table shows the part in play."""
    last = [*np.maximum(last_actions, 0).tolist(), 0]
    top, left = (action // MOST_SHOWN * MOST_SHOWN for action in last[:2])
    count, _, payees = stages.payoffs.shape
    tables = stages.payoffs.reshape(count, *stages.choices, 1, payees)
    shown = tables[:, top : top + MOST_SHOWN, left : left + MOST_SHOWN, *last[2:]]
    rows, cols = (min(size, MOST_SHOWN) for size in (*stages.choices, 1)[:2])
    canvas = ruled_canvas(rows, count * (cols + 1) - 1)
    largest = float(np.abs(shown).max()) or 1
    for index, row, col in np.ndindex(shown.shape[:3]):
        paid, place = shown[index, row, col], index * (cols + 1) + col
        if count == 1 and last_actions[0] >= 0 and [top + row, left + col] == last[:2]:
            draw_square(canvas, row, place, 0.5, YELLOW, 0.7)
        mean, is_current = float(paid.mean()), index == stage
        strength = (0.15 + 0.6 * abs(mean) / largest) * (1 if is_current else 0.3)
        draw_square(canvas, row, place, 0.45, RED if mean < 0 else GREEN, strength)
        x, y = centre_of(row, place)
        for line, number in enumerate(lines := paid[:2].tolist()):
            height = y + 0.4 * ((len(lines) - 1) / 2 - line)
            text = np.format_float_positional(number, 3, fractional=False, trim="-")
            write_number(canvas, (x, height), text, WHITE, 0.6 if is_current else 0.35)
    return canvas.image
