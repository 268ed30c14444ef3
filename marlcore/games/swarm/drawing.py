"""The picture of `swarm`: the fight from above, over a strip of height against radius."""

from __future__ import annotations

import numpy as np

from marlcore._ext.games.swarm.core import FATES, SIZES
from marlcore.games.canvas import BLUE, FIELD, GREEN, GRID, ORANGE, RED, YELLOW, Canvas, Color

SIZE, STRIP = 384, 48  # pixels
GRID_STEP = 1000  # m between the rings
_CONE = [0, *np.exp(1j * np.linspace(-np.pi / 4, np.pi / 4, 5))]  # of range 1, heading along x
_DART = [1.2, -0.8 + 0.75j, -0.8 - 0.75j]


def draw_swarm(
    positions: np.ndarray, velocities: np.ndarray, fates: np.ndarray, counters: np.ndarray
) -> np.ndarray:
    """One env's rows; `counters` is `[blue, red]`. The view widens to hold every drone."""
    blues = len(counters)
    radii = np.hypot(positions[:, 0], positions[:, 1])
    reach = max(1.08 * float(radii.max()), 800)
    colors = [BLUE] * blues + [RED] * (len(fates) - blues)
    above = _from_above(reach, positions, velocities, fates, counters, colors)
    return np.vstack([above, _from_the_side(reach, radii, positions[:, 2], fates, colors)])


def _from_above(
    reach: float,
    positions: np.ndarray,
    velocities: np.ndarray,
    fates: np.ndarray,
    counters: np.ndarray,
    colors: list[Color],
) -> np.ndarray:
    canvas = Canvas((-reach, -reach), (reach, reach), SIZE)
    for radius in np.arange(GRID_STEP, min(1.4 * reach, SIZES["arena"] + 1), GRID_STEP):
        canvas.ring((0, 0), radius, ORANGE if radius == SIZES["arena"] else GRID, 1)
    canvas.disc((0, 0), SIZES["zone"], GREEN, 0.5)
    canvas.ring((0, 0), SIZES["zone"], GREEN)

    blues, mark = len(counters), (5 if len(fates) <= 100 else 3) * canvas.pixel
    headings = np.exp(1j * np.arctan2(velocities[:, 1], velocities[:, 0]))
    flying = fates == FATES["flying"]

    def outline(drone: np.integer, shape: list[complex], scale: float) -> np.ndarray:
        corners = np.array(shape) * headings[drone] * scale
        return positions[drone, :2] + np.column_stack([corners.real, corners.imag])

    for drone in np.flatnonzero(~flying):
        if fates[drone] == FATES["hit target"]:
            canvas.disc(positions[drone], 0.7 * mark, ORANGE)
        else:
            canvas.cross(positions[drone], 0.6 * mark, colors[drone], alpha=0.7)
    for drone in np.flatnonzero(flying[:blues]):
        canvas.polygon(outline(drone, _CONE, SIZES["range"]), BLUE, 0.18)
    for blue, red in np.argwhere(counters):
        canvas.line(positions[blue], positions[blues + red], YELLOW, counters[blue, red].item())
    for drone in np.flatnonzero(flying):
        canvas.polygon(outline(drone, _DART, mark), colors[drone])
    return canvas.image


def _from_the_side(
    reach: float, radii: np.ndarray, heights: np.ndarray, fates: np.ndarray, colors: list[Color]
) -> np.ndarray:
    """From the ground to the ceiling, with the zone at the left."""
    canvas = Canvas((0, 0), (SIZE, STRIP), SIZE, FIELD)
    across, up = SIZE / reach, STRIP / SIZES["ceiling"]
    for radius in np.arange(GRID_STEP, reach, GRID_STEP):
        canvas.line((radius * across, 0), (radius * across, STRIP), GRID, 1)
    arc = SIZES["zone"] * np.exp(1j * np.linspace(0, np.pi / 2, 7))
    canvas.polygon([(0, 0), *zip(arc.real * across, arc.imag * up, strict=True)], GREEN, 0.7)
    for drone in np.flatnonzero(fates == FATES["flying"]):
        canvas.disc((radii[drone] * across, heights[drone] * up), 2, colors[drone])
    return canvas.image
