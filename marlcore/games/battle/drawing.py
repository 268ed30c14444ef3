"""A battle from above: allies blue, enemies red, and a shape for each role."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

import numpy as np

from marlcore._ext.games.battle.core import LEVELS, SIZE
from marlcore.games import canvas as colors
from marlcore.games.battle.catalog import TYPES
from marlcore.games.battle.terrain import load_terrain
from marlcore.games.canvas import Canvas, Color

_PIXELS = 640  # The longer side has this many.
_MARGIN = 1  # This many map units are shown round the walkable ground.
_GROUND = {
    "void": colors.BACKGROUND,
    "low": (40, 47, 61),
    "ramp": (54, 63, 80),
    "high": (70, 80, 99),
}
# The polygon inside a unit's disc has this many corners. The types left out are plain discs.
_EMBLEMS = {"zealot": 3, "zergling": 3, "marauder": 4, "stalker": 4, "hydralisk": 4}
_EMBLEMS |= {"colossus": 6, "spine_crawler": 5}


def view_of(terrain: str, background: Color | np.ndarray = colors.BACKGROUND) -> Canvas:
    low, high = np.clip(np.add(load_terrain(terrain).box, [[-_MARGIN], [_MARGIN]]), 0, SIZE)
    return Canvas(low, high, _PIXELS, background)


@functools.cache
def _ground(terrain: str) -> np.ndarray:
    canvas = view_of(terrain)
    x, y = (np.clip(axis.astype(int), 0, SIZE - 1) for axis in canvas.pixel_centers())
    level = load_terrain(terrain).level[y, x]
    for name, color in _GROUND.items():
        canvas.image[level == LEVELS[name]] = color
    return canvas.image


def draw_battle(terrain: str, units: Mapping[str, np.ndarray], allies: int) -> np.ndarray:
    """Draw one env, whose rows `units` holds by name."""
    canvas = view_of(terrain, _ground(terrain))
    places = np.stack([units["x"], units["y"]], axis=1).tolist()
    teams = [colors.BLUE if i < allies else colors.RED for i in range(len(places))]
    names = [TYPES[kind] for kind in units["kind"]]
    for i in np.flatnonzero(units["present"] & (units["health"] <= 0)):
        canvas.cross(places[i], 0.25, teams[i], alpha=0.5)
    living = sorted(np.flatnonzero(units["health"] > 0), key=lambda i: units["layer"][i])
    for i in living:
        if (target := units["engaged"][i]) >= 0:
            color = colors.GREEN if names[i] == "medivac" else teams[i]
            canvas.line(places[i], places[target], color, width=1, alpha=0.55)
    for i in living:
        _draw_body(canvas, names[i], places[i], units["radius"][i], teams[i])
    for i in living:
        (x, y), radius = places[i], units["radius"][i]
        health = units["health"][i] / units["max_health"][i]
        color = colors.GREEN if health > 0.5 else colors.YELLOW if health > 0.25 else colors.ORANGE
        canvas.bar((x, y + radius), 1.8 * radius, health, color, width=2)
        if units["max_shield"][i]:
            shield = units["shield"][i] / units["max_shield"][i]
            canvas.bar((x, y + radius + 0.15), 1.8 * radius, shield, colors.CYAN, width=2)
    return canvas.image


def _draw_body(canvas: Canvas, name: str, place: list[float], radius: float, team: Color) -> None:
    # Units that pass over others let them show through.
    canvas.disc(place, radius, team, alpha=0.6 if name in ("medivac", "colossus") else 1)
    if name == "medivac":
        x, y = place
        for dx, dy in ((0.4, 0), (0, 0.4)):
            canvas.line((x - dx, y - dy), (x + dx, y + dy), colors.WHITE, width=3)
    elif name == "baneling":
        canvas.disc(place, 0.5 * radius, colors.GREEN)
    elif corners := _EMBLEMS.get(name):
        angles = math.pi / 2 + np.arange(corners) * math.tau / corners
        outline = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        canvas.polygon(np.add(place, 0.62 * radius * outline), colors.WHITE, alpha=0.85)
