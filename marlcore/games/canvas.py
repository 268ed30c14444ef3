"""Anti-aliased shapes in world coordinates, with NumPy alone: what every game draws on."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

__all__ = [
    "BACKGROUND", "BLUE", "CYAN", "FIELD", "GREEN", "GREY", "GRID", "ORANGE", "PINK", "PLAYERS",
    "PURPLE", "RED", "WHITE", "YELLOW", "Canvas",
]  # fmt: skip

Color = tuple[int, int, int]
Point = Sequence[float] | np.ndarray

# One palette, so that a team looks the same in every game.
BACKGROUND: Color = (18, 22, 30)
FIELD: Color = (32, 38, 50)
GRID: Color = (56, 64, 80)
GREY: Color = (122, 130, 146)
WHITE: Color = (236, 239, 244)
BLUE: Color = (72, 156, 255)
RED: Color = (255, 94, 84)
GREEN: Color = (84, 214, 134)
YELLOW: Color = (255, 208, 78)
ORANGE: Color = (255, 152, 56)
PURPLE: Color = (184, 132, 255)
CYAN: Color = (76, 216, 226)
PINK: Color = (255, 134, 194)
#: For players that have no teams; index it modulo its length.
PLAYERS = (BLUE, RED, GREEN, YELLOW, PURPLE, ORANGE, CYAN, PINK)


class Canvas:
    """A picture of a rectangle of the world, with x to the right and y up.

    Positions and radii are in world units; the `width` of a stroke is in pixels. A shape costs
    time in proportion to its bounding box, and one that is out of view or not finite is skipped.

    Args:
        low: The world's corner at the bottom left.
        high: Its corner at the top right.
        size: Pixels along the longer side. The other is rounded up to a multiple of 16, as video
            encoders want, and the view is widened evenly to fill it.
        background: A colour, or a uint8 `[height, width, 3]` picture of this view, which is
            copied. Draw what never changes once, and pass that canvas's `image`.

    Attributes:
        image: The picture so far: uint8 `[height, width, 3]`.
        pixel: The side of one pixel, in world units.
    """

    def __init__(
        self, low: Point, high: Point, size: int = 384, background: Color | np.ndarray = BACKGROUND
    ) -> None:
        spans = [float(high[axis]) - float(low[axis]) for axis in range(2)]
        if not all(0 < span < math.inf for span in spans):
            raise ValueError(f"a canvas needs a finite view with an area, not {low} to {high}")
        self.pixel = max(spans) / size
        width, height = (min(size, 16 * math.ceil(span / self.pixel / 16 - 1e-9)) for span in spans)
        self._left = (float(low[0]) + float(high[0]) - width * self.pixel) / 2
        self._top = (float(low[1]) + float(high[1]) + height * self.pixel) / 2
        self.image = np.empty((height, width, 3), np.uint8)
        fill = np.asarray(background, np.uint8)
        self.image[:] = np.tile(fill, (width, 1)) if fill.ndim == 1 else fill  # whole rows: faster
        self._columns = np.arange(width, dtype=np.float32) + 0.5
        self._rows = np.arange(height, dtype=np.float32)[:, None] + 0.5

    def pixel_centers(self) -> tuple[np.ndarray, np.ndarray]:
        """World x `[width]` and y `[height, 1]` of the pixels, for sampling a map into `image`."""
        return self._left + self._columns * self.pixel, self._top - self._rows * self.pixel

    def disc(self, center: Point, radius: float, color: Color, alpha: float = 1) -> None:
        x, y = self._to_pixels(center)
        reach = float(radius) / self.pixel
        self._paint([x], [y], reach, color, alpha, lambda u, v: _length(u - x, v - y) - reach)

    def ring(
        self, center: Point, radius: float, color: Color, width: float = 1.5, alpha: float = 1
    ) -> None:
        x, y = self._to_pixels(center)
        reach, half = float(radius) / self.pixel, width / 2

        def distance(u: np.ndarray, v: np.ndarray) -> np.ndarray:
            return np.abs(_length(u - x, v - y) - reach) - half

        self._paint([x], [y], reach + half, color, alpha, distance)

    def line(
        self, start: Point, end: Point, color: Color, width: float = 1.5, alpha: float = 1
    ) -> None:
        (x, y), (end_x, end_y) = self._to_pixels(start), self._to_pixels(end)
        dx, dy = end_x - x, end_y - y
        square = max(dx * dx + dy * dy, 1e-12)

        def distance(u: np.ndarray, v: np.ndarray) -> np.ndarray:
            u, v = u - x, v - y
            along = (u * (dx / square) + v * (dy / square)).clip(0, 1)
            return _length(u - along * dx, v - along * dy) - width / 2

        self._paint([x, end_x], [y, end_y], width / 2, color, alpha, distance)

    def cross(
        self, center: Point, radius: float, color: Color, width: float = 1.5, alpha: float = 1
    ) -> None:
        """An X: the mark of the dead."""
        x, y = center[0], center[1]
        for rise in (radius, -radius):
            self.line((x - radius, y - rise), (x + radius, y + rise), color, width, alpha)

    def polygon(self, corners: ArrayLike, color: Color, alpha: float = 1) -> None:
        """A filled convex polygon; its corners `[n, 2]` may run either way round."""
        points = [self._to_pixels(corner) for corner in np.asarray(corners).tolist()]
        edges = [(a, b) for a, b in zip(points, points[1:] + points[:1], strict=True) if a != b]
        area = sum(a[0] * b[1] - b[0] * a[1] for a, b in edges)
        if not area:
            return

        def distance(u: np.ndarray, v: np.ndarray) -> np.ndarray:
            outside: Any = -np.inf
            for (x, y), (end_x, end_y) in edges:
                scale = math.copysign(1 / math.hypot(end_x - x, end_y - y), area)
                beyond = (u - x) * ((end_y - y) * scale) - (v - y) * ((end_x - x) * scale)
                outside = np.maximum(outside, beyond)
            return outside

        xs, ys = zip(*points, strict=True)
        self._paint(xs, ys, 0, color, alpha, distance)

    def rectangle(self, low: Point, high: Point, color: Color, alpha: float = 1) -> None:
        """A filled, upright rectangle between two opposite corners."""
        xs, ys = zip(self._to_pixels(low), self._to_pixels(high), strict=True)

        def distance(u: np.ndarray, v: np.ndarray) -> np.ndarray:
            across = np.maximum(min(xs) - u, u - max(xs))
            return np.maximum(across, np.maximum(min(ys) - v, v - max(ys)))

        self._paint(xs, ys, 0, color, alpha, distance)

    def bar(
        self, center: Point, length: float, fraction: float, color: Color, width: float = 3
    ) -> None:
        """A level gauge, such as health, filled from the left to `fraction` of its `length`."""
        left, half = center[0] - length / 2, width * self.pixel / 2
        for share, shade in ((1, GRID), (min(fraction, 1), color)):
            if share > 0:
                far_corner = (left + share * length, center[1] + half)
                self.rectangle((left, center[1] - half), far_corner, shade)

    def dots(self, points: ArrayLike, color: Color) -> None:
        """One pixel for each of `points` `[n, 2]`: thousands cost no more than a few discs."""
        x, y = np.asarray(points, np.float64).reshape(-1, 2).T
        u, v = (x - self._left) / self.pixel, (self._top - y) / self.pixel
        seen = (u >= 0) & (u < len(self._columns)) & (v >= 0) & (v < len(self._rows))
        self.image[v[seen].astype(np.intp), u[seen].astype(np.intp)] = color

    def _to_pixels(self, point: Point) -> tuple[float, float]:
        x, y = float(point[0]), float(point[1])
        return (x - self._left) / self.pixel, (self._top - y) / self.pixel

    def _paint(
        self,
        xs: Sequence[float],
        ys: Sequence[float],
        margin: float,
        color: Color,
        alpha: float,
        distance: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> None:
        """Blend in a shape that lies within `margin` of the box round the points, all in pixels.

        `distance(u, v)` is how far each pixel's centre lies outside the shape; negative inside.
        """
        if not sum(map(abs, (*xs, *ys, margin))) < 1e12:  # NaN, or too far for float32
            return
        left, top = max(0, int(min(xs) - margin - 1)), max(0, int(min(ys) - margin - 1))
        u = self._columns[left : max(0, int(max(xs) + margin + 2))]
        v = self._rows[top : max(0, int(max(ys) + margin + 2))]
        if not (u.size and v.size):
            return
        # Flat indices and whole pixels as items: NumPy's indexing is several times faster so.
        outside, stride = distance(u, v).ravel(), len(self._columns)
        touched = (outside < 0.5).nonzero()[0]
        weight = np.minimum(0.5 - outside.take(touched), 1) * alpha
        touched += touched // len(u) * (stride - len(u)) + (top * stride + left)
        under = self.image.reshape(-1, 3).take(touched, axis=0)
        for channel, level in zip(under.T, color, strict=True):
            channel[:] = channel + (level - channel.astype(np.float32)) * weight + 0.5
        self.image.view("V3").put(touched, under.view("V3"))


def _length(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.sqrt(x * x + y * y)  # several times faster than np.hypot
