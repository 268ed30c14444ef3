"""The picture of `overcooked`: the kitchen from above, over the score and the time left."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from marlcore._ext.games.overcooked.core import IDLE, ITEMS
from marlcore.games.canvas import (
    BACKGROUND,
    BLUE,
    FIELD,
    GREEN,
    GREY,
    GRID,
    ORANGE,
    PURPLE,
    RED,
    WHITE,
    YELLOW,
    Canvas,
)
from marlcore.games.overcooked.kitchens import DIRECTIONS, Kitchen
from marlcore.games.overcooked.soups import SPELLINGS

STRIP = 0.5  # cells below the kitchen
COOK_COLORS = (BLUE, PURPLE)
_COLORS = {"O": YELLOW, "T": RED, "D": WHITE}
_LETTERS = {code: name[0].upper() for name, code in ITEMS.items()}
_THREE = np.array([(0, 1), (-0.87, -0.5), (0.87, -0.5)])  # places round a centre
_STEPS = np.array([*DIRECTIONS.values()]) * (1, -1)  # y is up on a canvas
#: The strokes of each character of the score, as corners of a figure 8: 0 1 above, 4 5 below.
_STROKES = dict(
    zip(
        "0123456789-",
        ["01540", "15", "013245", "0132354", "02315", "102354", "104532", "015", "2015423",
         "320154", "23"],
        strict=True,
    )
)  # fmt: skip


class Painter:
    """Draws the envs of one kitchen. What never changes is drawn once."""

    def __init__(self, kitchen: Kitchen, horizon: int) -> None:
        self._kitchen, self._horizon = kitchen, horizon
        self._view = (0, -kitchen.height - STRIP), (kitchen.width, 0)
        self._size = int(np.clip(64 * max(kitchen.width, kitchen.height), 384, 1024))

    def draw(
        self,
        cooks: np.ndarray,
        items: np.ndarray,
        timers: np.ndarray,
        clock: int,
        score: float,
        cook_times: Sequence[int],
    ) -> np.ndarray:
        """One env's rows; `cook_times` is by soup code."""
        kitchen, pots = self._kitchen, len(timers)
        canvas = Canvas(*self._view, self._size, self._background)
        for cell, soup, timer in zip(kitchen.pots, items[:pots], timers, strict=True):
            _draw_pot(canvas, self._center(cell), soup, timer, cook_times[soup])
        for cell, item in zip(kitchen.holders[pots:], items[pots:], strict=True):
            _draw_item(canvas, self._center(cell), item)
        for (cell, facing, held), color in zip(cooks, COOK_COLORS, strict=True):
            center, ahead = self._center(cell), _STEPS[facing]
            side = 0.2 * ahead[::-1]
            canvas.disc(center, 0.3, color)
            canvas.polygon(
                center + np.array([0.2 * ahead + side, 0.46 * ahead, 0.2 * ahead - side]), color
            )
            _draw_item(canvas, center + 0.08 * ahead, held)
        level = -kitchen.height - STRIP / 2
        _draw_number(canvas, (0.15, level), round(score))
        length = kitchen.width - 1.6
        canvas.bar((1.45 + length / 2, level), length, 1 - clock / self._horizon, GREY, 6)
        return canvas.image

    def _center(self, cell: int) -> np.ndarray:
        x, y = self._kitchen.place(cell)
        return np.array([x + 0.5, -y - 0.5])

    @cached_property
    def _background(self) -> np.ndarray:
        canvas = Canvas(*self._view, self._size)
        for y, row in enumerate(self._kitchen.terrain):
            for x, letter in enumerate(row):
                center = np.array([x + 0.5, -y - 0.5])
                canvas.rectangle(center - 0.48, center + 0.48, FIELD if letter == " " else GRID)
                if letter == "P":
                    canvas.line(
                        center - (0.42, 0), center + np.array([0.42, 0]), GREY, 0.12 / canvas.pixel
                    )
                    canvas.disc(center, 0.35, GREY)
                    canvas.disc(center, 0.3, BACKGROUND)
                elif letter == "S":
                    canvas.rectangle(center - 0.38, center + 0.38, GREEN)
                    canvas.ring(center, 0.22, BACKGROUND, 0.05 / canvas.pixel)
                elif letter in _COLORS:
                    canvas.rectangle(center - 0.38, center + 0.38, BACKGROUND)
                    for offset in _THREE:
                        canvas.disc(center + 0.18 * offset - (0, 0.04), 0.14, _COLORS[letter])
        return canvas.image


def _draw_pot(canvas: Canvas, center: np.ndarray, soup: int, timer: int, cook_time: int) -> None:
    """A pot glows orange while it cooks, and has a green rim when it is ready."""
    if timer != IDLE:
        canvas.disc(center, 0.3, ORANGE, 0.45)
    if timer > 0:
        canvas.bar(center - (0, 0.42), 0.8, 1 - timer / cook_time, ORANGE, 0.08 / canvas.pixel)
    elif timer == 0:
        canvas.ring(center, 0.33, GREEN, 0.08 / canvas.pixel)
    _draw_ingredients(canvas, center, soup, 0.1)


def _draw_item(canvas: Canvas, center: np.ndarray, item: int) -> None:
    if not item:
        return
    letter = _LETTERS.get(item, "D")  # a soup is in a dish
    radius = 0.21 if letter == "D" else 0.14
    canvas.disc(center, radius + 0.02, BACKGROUND)
    canvas.disc(center, radius, _COLORS[letter])
    if item in SPELLINGS:
        canvas.disc(center, 0.16, (150, 84, 30))
        _draw_ingredients(canvas, center, item, 0.055)


def _draw_ingredients(canvas: Canvas, center: np.ndarray, soup: int, radius: float) -> None:
    for letter, offset in zip(SPELLINGS[soup], _THREE, strict=False):
        canvas.disc(center + 1.4 * radius * offset, radius, _COLORS[letter])


def _draw_number(canvas: Canvas, left: tuple[float, float], number: int) -> None:
    for place, character in enumerate(str(number)):
        corners = [
            (left[0] + 0.22 * place + 0.13 * (corner % 2), left[1] + 0.13 * (1 - corner // 2))
            for corner in map(int, _STROKES[character])
        ]
        for start, end in pairwise(corners):
            canvas.line(start, end, WHITE, 0.04 / canvas.pixel)
