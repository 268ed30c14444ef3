"""A closed track from a seed."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial.distance import cdist

from marlcore.games.racing.lines import Line
from marlcore.games.racing.maps import Map

RESOLUTION = 0.05  # m
HALF_WIDTH = 1.2  # m
MEAN_RADIUS = 12.0  # m
TIGHTEST_RADIUS = 1.8  # m
POINT_SPACING = 0.25  # m


def generate_track(seed: int) -> tuple[Map, Line]:
    """A wavy loop that starts at the origin, heading along +x on its straightest stretch."""
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    lobes = np.arange(2, 8)
    weights = rng.uniform(0.2, 1, len(lobes)) / lobes
    waves = weights @ np.cos(np.outer(lobes, angles) + rng.uniform(0, 2 * np.pi, (len(lobes), 1)))
    waves *= 0.6 / np.abs(waves).max()
    turning = np.exp(1j * angles * rng.choice([-1, 1]))
    while not _is_drivable(loop := _evenly_spaced(MEAN_RADIUS * (1 + waves) * turning)):
        waves *= 0.95  # towards a circle, which is drivable
    bends = loop.curvatures()
    nearby = np.linspace(-3, 3, 25)
    start = loop.arcs[loop.sample(bends, loop.arcs[:, None] + nearby).max(1).argmin()]
    points = loop.points_at(start + loop.arcs[:-1]) @ [1, 1j]
    points = (points - points[0]) * np.exp(-1j * loop.headings_at(start))
    line = Line(np.stack([points.real, points.imag], axis=1))
    return _walls_around(line), line


def _evenly_spaced(points: np.ndarray) -> Line:
    line = Line(np.stack([points.real, points.imag], axis=1))
    count = round(line.length / POINT_SPACING)
    return Line(line.points_at(np.linspace(0, line.length, count, endpoint=False)))


def _is_drivable(line: Line) -> bool:
    """Whether no bend is too tight, and no stretch comes near another or near its start line."""
    apart = np.abs(line.arcs[:, None] - line.arcs)
    distant = np.minimum(apart, line.length - apart) > np.pi * TIGHTEST_RADIUS
    nearest = cdist(line.points, line.points)[distant].min()
    return line.curvatures().max() < 1 / TIGHTEST_RADIUS and nearest > 3 * HALF_WIDTH


def _walls_around(line: Line) -> Map:
    points = line.points_at(np.arange(0, line.length, RESOLUTION / 2))
    corner = points.min(0) - 1.5 * HALF_WIDTH
    cells = ((points - corner) / RESOLUTION).astype(int)
    columns, rows = cells.max(0) + int(1.5 * HALF_WIDTH / RESOLUTION)
    off_line = np.ones((rows, columns), bool)
    off_line[cells[:, 1], cells[:, 0]] = False
    walls = distance_transform_edt(off_line) > HALF_WIDTH / RESOLUTION
    return Map(walls, RESOLUTION, (float(corner[0]), float(corner[1]), 0.0))
