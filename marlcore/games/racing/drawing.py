"""The picture of `racing`: a view that follows the ego car, with the whole map in a corner."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.ndimage import binary_erosion

from marlcore._ext.games.racing.core import BEAMS, FIELD_OF_VIEW, MAX_RANGE
from marlcore.games.canvas import BACKGROUND, FIELD, GREY, GRID, PLAYERS, WHITE, YELLOW, Canvas
from marlcore.games.racing.lines import Line
from marlcore.games.racing.maps import Map

VIEW = 11  # car lengths from the ego to the picture's edge
INSET = 112  # pixels
_SHADES = np.array([FIELD, GREY, GRID, BACKGROUND], np.uint8)  # free, wall's face, wall, outside
_ANGLES = np.linspace(-FIELD_OF_VIEW / 2, FIELD_OF_VIEW / 2, BEAMS)


class Painter:
    """Draws the races on one map."""

    def __init__(self, track: Map, line: Line | None) -> None:
        self._track = track
        self._dashes = np.empty((0, 2))
        if line is not None:
            count = min(5 * int(line.length), 100_000)
            self._dashes = line.points_at(np.linspace(0, line.length, count))
        solid = binary_erosion(track.walls, iterations=2, border_value=1)
        self._shades = np.pad(track.walls + solid.view(np.uint8), (0, 1), constant_values=3)
        faces = track.walls & ~solid if track.walls.any() else np.ones((2, 2), bool)
        rows, columns = np.nonzero(faces)
        outline = track.to_world(columns + 0.5, rows + 0.5)
        margin = 0.06 * np.ptp(outline, axis=0).max() + track.resolution
        self._extent = outline.min(0) - margin, outline.max(0) + margin
        overview = Canvas(*self._extent, INSET)
        overview.dots(outline, GREY)
        overview.image[[0, -1]] = overview.image[:, [0, -1]] = GREY
        self._overview = overview.image

    def __call__(
        self,
        memory: Mapping[str, np.ndarray],
        env: int,
        standings: Sequence,
        ego: int,
        lidar_dist: float,
    ) -> np.ndarray:
        states, lengths, widths = (memory[name][env] for name in ("state", "length", "width"))
        x, y, _, _, yaw, _, _ = states[ego]
        reach = VIEW * lengths[ego]
        canvas = Canvas((x - reach, y - reach), (x + reach, y + reach))
        self._draw_walls(canvas)
        canvas.dots(self._dashes, GREY)
        _, _, gate_x, gate_y, cos, sin = standings[ego]
        canvas.line((gate_x + sin, gate_y - cos), (gate_x - sin, gate_y + cos), WHITE, 2, 0.6)
        scan = memory["scan"][env, ego]
        hits = (lidar_dist + scan * np.exp(1j * _ANGLES))[scan < MAX_RANGE - 0.1] * np.exp(1j * yaw)
        canvas.dots(np.column_stack([x + hits.real, y + hits.imag]), YELLOW)
        inset = Canvas(*self._extent, INSET, self._overview)
        for car, (state, (collided, laps, *_)) in enumerate(zip(states, standings, strict=True)):
            color = PLAYERS[car % len(PLAYERS)]
            body = _outline(state, lengths[car], widths[car])
            canvas.polygon(body, color)
            canvas.polygon(state[:2] + (body[1:4] - state[:2]) * 0.6, WHITE, 0.8)
            if collided:
                canvas.cross(state[:2], lengths[car] * 0.7, WHITE, 2)
            inset.disc(state[:2], 2.5 * inset.pixel, color)
            for lap in range(min(laps, 10)):  # one pip a lap, a row for each car
                pip = (x + reach * (0.95 - 0.06 * lap), y + reach * (0.95 - 0.06 * car))
                canvas.disc(pip, 0.02 * reach, color)
        height, width, _ = inset.image.shape
        canvas.image[:height, :width] = inset.image
        return canvas.image

    def _draw_walls(self, canvas: Canvas) -> None:
        x, y = (axis.astype(np.float64) for axis in canvas.pixel_centers())
        columns, rows = (
            np.floor(cells).clip(-1, size - 1).astype(np.intp)  # both ends are the padding
            for cells, size in zip(
                self._track.to_cells(x, y), self._shades.shape[::-1], strict=True
            )
        )
        canvas.image[:] = _SHADES.take(self._shades[rows, columns], axis=0)


def _outline(state: np.ndarray, length: float, width: float) -> np.ndarray:
    """The corners `[5, 2]` of the body, with a pointed nose."""
    along, across = np.array([[-1, 0.5, 1, 0.5, -1], [-1, -1, 0, 1, 1]]) / 2
    corners = (along * length + 1j * across * width) * np.exp(1j * state[4])
    return state[:2] + np.column_stack([corners.real, corners.imag])
