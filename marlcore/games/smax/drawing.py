"""A fight from above: allies blue, enemies red, and an emblem for each type but the first."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore.games import canvas as colors
from marlcore.games.canvas import Canvas

_PIXELS = 640  # The longer side has this many.
#: The corners of the polygon in a unit's disc, and its turn in circles, by type in a cycle.
_EMBLEMS = ((0, 0), (4, 1 / 8), (4, 0), (3, 1 / 4), (3, 3 / 4), (5, 1 / 4))


def view_of(settings: Mapping[str, Any], background: Any = colors.FIELD) -> Canvas:
    return Canvas((0, 0), (settings["map_width"], settings["map_height"]), _PIXELS, background)


def draw_field(settings: Mapping[str, Any], units: Mapping[str, np.ndarray]) -> np.ndarray:
    """Draw one env, whose columns `units` holds by name."""
    canvas, allies = view_of(settings), settings["num_allies"]
    places = np.stack([units["x"], units["y"]], axis=1).tolist()
    teams = [colors.BLUE if i < allies else colors.RED for i in range(len(places))]
    types, lives = units["type"].astype(int), units["health"] > 0
    for i in np.flatnonzero(~lives):
        canvas.cross(places[i], 0.25, teams[i], alpha=0.5)
    for i in np.flatnonzero(lives & (units["target"] >= 0)):
        victim = places[int(units["target"][i]) + allies * (i < allies)]
        if math.dist(places[i], victim) < settings["unit_type_attack_ranges"][types[i]]:
            canvas.line(places[i], victim, teams[i], width=1, alpha=0.55)
    for i in np.flatnonzero(lives):
        (x, y), radius = places[i], settings["unit_type_radiuses"][types[i]]
        canvas.disc(places[i], radius, teams[i])
        corners, turn = _EMBLEMS[types[i] % len(_EMBLEMS)]
        if corners:
            angles = math.tau * (turn + np.arange(corners) / corners)
            outline = np.stack([np.cos(angles), np.sin(angles)], axis=1)
            canvas.polygon(np.add(places[i], 0.62 * radius * outline), colors.WHITE, alpha=0.85)
        health = units["health"][i] / settings["unit_type_health"][types[i]]
        color = colors.GREEN if health > 0.5 else colors.YELLOW if health > 0.25 else colors.ORANGE
        canvas.bar((x, y + radius), 1.8 * radius, health, color, width=2)
    return canvas.image
