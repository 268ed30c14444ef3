"""Where the drones start. The figures are those of YvesP75/swarms2."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from marlcore._ext.games.swarm.core import TOP_SPEEDS

# A ring gives its drones, radius, bearing / pi and height.
BLUE_RINGS = (
    (3, 500, 0, 200),
    (3, 900, -1 / 3, 250),
    (4, 1400, -1, 250),
    (4, 1600, -1 / 2, 100),
    (4, 2000, 0, 250),
    (4, 2500, 1 / 3, 100),
)
# A squad gives the same, then the noise that may be added to radius, bearing / pi and height.
RED_SQUADS = (
    (1, 1000, 0, 200, 60, 1 / 5, 60),
    (1, 700, 1 / 4, 200, 60, 1 / 2, 50),
    (1, 1000, -1 / 4, 100, 100, 1, 10),
    (1, 1200, -1 / 2, 250, 200, 1, 10),
    (1, 1500, 1 / 2, 200, 200, 1, 50),
    (15, 2000, 0, 100, 300, 1, 60),
)
#: Each repeat of a table is turned by this much more. No multiple of it is a fraction of a turn,
#: so no two blues coincide.
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def start_table(blues: int, reds: int) -> np.ndarray:
    """Return `[drone, 8]`: radius, bearing and height, the noise of each, and velocity x and y."""
    return np.array([*itertools.islice(_blues(), blues), *itertools.islice(_reds(), reds)])


def _blues() -> Iterator[tuple[float, ...]]:
    for turn in itertools.count(0, GOLDEN_ANGLE):
        for ring, (count, radius, base, height) in enumerate(BLUE_RINGS):
            velocity = _velocity(TOP_SPEEDS["blue"][0], turn + (-1) ** ring * math.pi / 6)
            for place in range(count):
                bearing = turn + math.pi * (base + 2 * place / count)
                yield radius, bearing, height, 0, 0, 0, *velocity


def _reds() -> Iterator[tuple[float, ...]]:
    for turn in itertools.count(0, GOLDEN_ANGLE):
        for count, radius, base, height, radius_noise, spread, height_noise in RED_SQUADS:
            bearing = turn + math.pi * base
            noise = (radius_noise, math.pi * spread, height_noise)
            velocity = _velocity(0.2 * TOP_SPEEDS["red"][0], bearing + math.pi)
            yield from [(radius, bearing, height, *noise, *velocity)] * count


def _velocity(speed: float, heading: float) -> tuple[float, float]:
    return speed * math.cos(heading), speed * math.sin(heading)
