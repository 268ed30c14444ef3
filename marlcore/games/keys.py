"""What games build their `keyboard` from: a dict from a key to its label and its action."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from marlcore.games.canvas import BACKGROUND, WHITE, YELLOW, Canvas
from marlcore.games.squares import write_number

Keys = dict[str, tuple[str, Any]]


def numbered_keys(count: int, first: int = 0) -> list[str]:
    """Keys for that many numbers. All have as many digits, so that none begins another."""
    digits = len(str(first + count - 1))
    return [" ".join(f"{number:0{digits}}") for number in range(first, first + count)]


def in_order(**labels: str) -> Keys:
    """Each keyword is a key, whose action is its place among them."""
    return {key: (label, action) for action, (key, label) in enumerate(labels.items())}


def numbered(label: str, count: int, first_action: int = 0, stride: int = 1) -> Keys:
    """Actions that differ by a number, as "attack 0" and "attack 1" do."""
    keys = enumerate(numbered_keys(count))
    return {key: (f"{label} {number}", first_action + stride * number) for number, key in keys}


def mark_seat(
    canvas: Canvas, units: Mapping[str, np.ndarray], played_unit: int, targets: Sequence[int]
) -> np.ndarray:
    """Ring the player's unit, and write on each living target the number that picks it."""
    x, y, lives = units["x"].tolist(), units["y"].tolist(), units["health"] > 0
    canvas.ring((x[played_unit], y[played_unit]), 0.8, YELLOW, 2)
    for number, unit in enumerate(targets):
        if lives[unit]:
            canvas.disc((x[unit], y[unit]), 0.32, BACKGROUND)
            write_number(canvas, (x[unit], y[unit]), str(number), WHITE)
    return canvas.image
