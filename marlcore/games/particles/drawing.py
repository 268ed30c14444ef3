"""Pictures of the particle world."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from marlcore._ext.games.particles.core import RADII
from marlcore.games.canvas import (
    BACKGROUND,
    BLUE,
    FIELD,
    GREEN,
    GREY,
    GRID,
    RED,
    WHITE,
    YELLOW,
    Canvas,
    Color,
    Point,
)
from marlcore.games.particles.scripts import distances

#: Of the landmarks that agents tell apart by colour.
LANDMARK_COLORS = (RED, GREEN, BLUE)
_NEAREST_VIEW = 1.3


class Picture:
    """The square where play starts, in a view that widens to keep every agent in it.

    Args:
        world: One env's arrays.
        to_scale: If false, discs keep their size on the screen as the view widens.
    """

    def __init__(self, world: Mapping[str, np.ndarray], to_scale: bool) -> None:
        self._positions, self._velocities = world["positions"], world["velocities"]
        reach = max(_NEAREST_VIEW, float(np.abs(self._positions).max(initial=0)) + 0.2)
        self._zoom = 1 if to_scale else reach / _NEAREST_VIEW
        canvas = self.canvas = Canvas((-reach, -reach), (reach, reach))
        x, y = canvas.pixel_centers()
        row = np.where(np.abs(x[:, None]) < 1, FIELD, BACKGROUND).astype(np.uint8)
        canvas.image[np.abs(y[:, 0]) < 1] = row  # whole rows: far faster than a rectangle

    def discs(self, centers: Any, radius: float, color: Color, alpha: float = 1) -> None:
        for center in centers:
            self.canvas.disc(center, radius * self._zoom, color, alpha)

    def ring(self, center: Point, radius: float, color: Color) -> None:
        self.canvas.ring(center, radius * self._zoom + self.canvas.pixel, color, 2.5)

    def agents(
        self, slots: slice, radius: float, color: Color, alerts: Any = (), alert: Color = YELLOW
    ) -> None:
        """Discs, each with a line for its velocity, and ringed where `alerts` `[agent]` is true."""
        positions = self._positions[slots]
        for position, velocity in zip(positions, self._velocities[slots], strict=True):
            self.discs([position], radius, color, 0.75)
            self.canvas.line(position, position + 0.15 * velocity, WHITE)
        for index in np.flatnonzero(alerts):
            self.ring(positions[index], radius, alert)

    def colored_landmarks(self, landmarks: np.ndarray, colors: Sequence[Color]) -> None:
        for landmark, color in zip(landmarks, colors, strict=True):
            self.discs([landmark], 0.04, color)

    def goal(self, landmark: Point, seeker: int | None = None) -> None:
        """A ring round a goal, and a faint line from the agent who should go there."""
        self.ring(landmark, 0.1, WHITE)
        if seeker is not None:
            self.canvas.line(self._positions[seeker], landmark, GREY, 1, 0.6)

    def message(self, above: Point, levels: np.ndarray, pixels: int = 6) -> None:
        """A row of lamps, one for each word and lit by its level, a little above a point."""
        side = pixels * self.canvas.pixel
        left, bottom = above[0] - side * len(levels) / 2, above[1] + 0.1 * self._zoom
        for word, level in enumerate(levels.tolist()):
            corners = (left + word * side, bottom), (left + (word + 0.8) * side, bottom + side)
            self.canvas.rectangle(*corners, GRID)
            self.canvas.rectangle(*corners, YELLOW, level)

    def chase(self, hunters: int, prey_radius: float) -> None:
        """Red hunters and green prey, ringed where one has caught another."""
        pack, prey = slice(hunters), slice(hunters, None)
        gaps = distances(self._positions[pack], self._positions[prey])
        catches = gaps < RADII["hunter"] + prey_radius
        self.agents(pack, RADII["hunter"], RED, catches.any(1))
        self.agents(prey, prey_radius, GREEN, catches.any(0))
