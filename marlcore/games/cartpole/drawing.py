"""The picture of `cartpole`."""

from __future__ import annotations

import math

import numpy as np

from marlcore._ext.games.cartpole.core import LIMITS
from marlcore.games.canvas import BLUE, FIELD, GREY, RED, WHITE, YELLOW, Canvas

POLE_LENGTH = 1.0  # m
HINGE_HEIGHT = 0.3  # m


def draw_cartpole(state: np.ndarray) -> np.ndarray:
    """The cart between its end marks, and the pole within the angle that it must keep."""
    position, _, angle, _ = map(float, state)
    max_position, max_angle = LIMITS
    canvas = Canvas((-2.8, -0.6), (2.8, 2.0))

    def tip(lean: float) -> tuple[float, float]:
        x, y = math.sin(lean) * POLE_LENGTH, math.cos(lean) * POLE_LENGTH
        return position + x, HINGE_HEIGHT + y

    canvas.line((-2.8, 0), (2.8, 0), GREY, 2)
    for end in (-max_position, max_position):
        canvas.line((end, -0.15), (end, 0.15), RED, 3)
    hinge = (position, HINGE_HEIGHT)
    canvas.polygon([hinge, tip(-max_angle), tip(max_angle)], FIELD)
    body = RED if abs(position) > max_position else BLUE
    canvas.rectangle((position - 0.3, 0.08), (position + 0.3, HINGE_HEIGHT + 0.04), body)
    for wheel in (-0.18, 0.18):
        canvas.disc((position + wheel, 0.08), 0.07, WHITE)
    canvas.line(hinge, tip(angle), RED if abs(angle) > max_angle else YELLOW, 5)
    canvas.disc(hinge, 0.045, WHITE)
    return canvas.image
