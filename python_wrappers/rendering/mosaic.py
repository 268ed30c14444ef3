"""Many frames as one picture, with NumPy alone. Sizes are (width, height), in pixels."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from marlcore.engine.actions import as_numpy
from marlcore.validation import require_count

Size = tuple[int, int]

MAX_SIDE = 8192
_MAX_SAMPLES = 4  # along each axis, for one pixel of a shrunken frame


def tile_frames(frames: Iterable[Any], size: Size | None = None) -> np.ndarray:
    """One uint8 RGB picture `[height, width, 3]` of all the frames, row by row.

    The grid is the one that shows them largest. Each keeps its aspect; what is spare is black.

    Args:
        frames: Arrays of any sizes: RGB, RGBA, grey, or depth (one channel of floats or uint16).
            A list of arrays, as `rgb_array_list` gives, stands for its last.
        size: `(width, height)`. By default the largest frame keeps its size, in a grid that is
            nearly square and at most 8,192 pixels a side.
    """
    pictures = [as_rgb(frame, f"frame {index}") for index, frame in enumerate(frames)]
    if not pictures:
        raise ValueError("there are no frames to tile")
    count, cell = len(pictures), cell_of(pictures)
    if size is None:
        columns = min(
            range(1, count + 1),
            key=lambda n: (max(n * cell[0], -(-count // n) * cell[1]), -count % n, -n),
        )
        size = columns * cell[0], -(-count // columns) * cell[1]
        if max(size) > MAX_SIDE:
            size = arrange(count, cell, (MAX_SIDE, MAX_SIDE)).extent
    size = require_size(size)
    return arrange(count, cell, size).paint(pictures, size)


def require_size(size: Any, low: int = 1) -> Size:
    if not isinstance(size, tuple | list | np.ndarray) or len(size) != 2:
        raise TypeError(f"size must be (width, height) in pixels, not {size!r}")
    width = require_count("the width", size[0], low, MAX_SIDE)
    return width, require_count("the height", size[1], low, MAX_SIDE)


def as_rgb(frame: Any, name: str) -> np.ndarray:
    """uint8 `[height, width, 3]`; the frame itself if it is that already."""
    if isinstance(frame, list) and frame and hasattr(frame[-1], "shape"):
        frame = frame[-1]
    if frame is None or isinstance(frame, str):
        raise TypeError(f"{name} is {frame!r:.40}, not a picture")
    array = as_numpy(frame)
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise ValueError(
            f"{name} has the shape {array.shape}; a picture is [height, width], or "
            "[height, width, channels] with 1, 3 or 4 channels"
        )
    if pixels.dtype.kind not in "biuf":
        raise TypeError(f"{name} holds {pixels.dtype}, not numbers")
    channels = pixels.shape[2]
    is_depth = channels == 1 and (pixels.dtype.kind == "f" or pixels.dtype == np.uint16)
    pixels = _shade_depth(pixels) if is_depth else _as_bytes(pixels)
    if channels == 4:  # over black
        return (pixels[..., :3] * pixels[..., 3:].astype(np.uint16) // 255).astype(np.uint8)
    return pixels.repeat(3, axis=2) if channels == 1 else pixels


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.clip(0, 255).astype(np.float32))
    if pixels.dtype.kind in "bf" and values.max() < 2:  # 0 to 1, perhaps overshooting a little
        values = values.clip(0, 1) * 255
    return values.round().astype(np.uint8)


def _shade_depth(depth: np.ndarray) -> np.ndarray:
    """From white at the nearest point to dark grey at the farthest; black where not finite."""
    seen = np.isfinite(depth)
    shade = np.zeros(depth.shape, np.uint8)
    if seen.any():
        halves = depth[seen].astype(np.float64) / 2  # so that no difference overflows
        halves -= halves.min()
        shade[seen] = np.round(255 - 223 * (halves / (halves.max() or 1)))
    return shade


def cell_of(pictures: Sequence[np.ndarray]) -> Size:
    """The smallest size that holds each of them."""
    return max(p.shape[1] for p in pictures), max(p.shape[0] for p in pictures)


@dataclass(frozen=True)
class Grid:
    """Equal tiles in rows, each with `gap` pixels to its sides and `header` pixels above it."""

    count: int
    columns: int
    tile: Size
    gap: int
    header: int

    @property
    def pitch(self) -> Size:
        return self.tile[0] + self.gap, self.tile[1] + self.header

    @property
    def extent(self) -> Size:
        return self.columns * self.pitch[0], -(-self.count // self.columns) * self.pitch[1]

    def corners(self, size: Size) -> list[tuple[int, int]]:
        """Each tile's top left (x, y), with the grid in the middle of `size`."""
        left = (size[0] - self.extent[0] + self.gap) // 2
        top = (size[1] - self.extent[1]) // 2 + self.header
        places = (divmod(index, self.columns) for index in range(self.count))
        return [(left + n * self.pitch[0], top + row * self.pitch[1]) for row, n in places]

    def paint(self, pictures: Sequence[np.ndarray | None], size: Size) -> np.ndarray:
        image = np.zeros((size[1], size[0], 3), np.uint8)
        for picture, (x, y) in zip(pictures, self.corners(size), strict=True):
            if picture is not None:
                width, height = _fitted(cell_of([picture]), self.tile)
                x, y = x + (self.tile[0] - width) // 2, y + (self.tile[1] - height) // 2
                image[y : y + height, x : x + width] = _resized(picture, width, height)
        return image


@lru_cache(maxsize=32)
def arrange(
    count: int, cell: Size, size: Size, gap: int = 0, header: int = 0, zoom: float = math.inf
) -> Grid:
    """The grid that shows `count` cells largest within `size`, magnified by at most `zoom`."""
    grids = []
    for columns in range(1, min(count, size[0]) + 1):
        room = size[0] // columns - gap, size[1] // -(-count // columns) - header
        if min(room) > 0:
            tile = _fitted(cell, (int(min(room[0], cell[0] * zoom)), room[1]))
            grids.append(Grid(count, columns, tile, gap, header))
    if not grids:
        raise ValueError(f"{size[0]}x{size[1]} pixels have no room for {count} frames")

    def merit(grid: Grid) -> tuple[float, ...]:
        tightness = max(grid.extent[0] / size[0], grid.extent[1] / size[1])
        return math.prod(grid.tile), -(-count % grid.columns), -tightness, grid.columns

    return max(grids, key=merit)


def _fitted(shape: Size, room: Size) -> Size:
    """The largest size within `room` that has the aspect of `shape`, to a pixel."""
    wide = room[0], max(1, shape[1] * room[0] // shape[0])
    tall = max(1, shape[0] * room[1] // shape[1]), room[1]
    return max(size for size in (wide, tall) if size[0] <= room[0] and size[1] <= room[1])


def _resized(picture: np.ndarray, width: int, height: int) -> np.ndarray:
    """Each pixel is the mean of a few samples of the area that it covers, so thin lines survive."""
    old_height, old_width, _ = picture.shape
    if (old_width, old_height) == (width, height):
        return picture
    # Whole rows first, which is cheap, so that the costly gather along rows has few of them.
    rows, columns = _samples(old_height, height, 1), _samples(old_width, width, 3)
    lines = picture[rows[0]].astype(np.uint16, order="C")
    for sample in rows[1:]:
        lines += picture[sample]
    lines = lines.reshape(height, -1)
    total = lines.take(columns[0], axis=1, mode="wrap")  # "wrap" has the cheapest bounds check
    for sample in columns[1:]:
        total += lines.take(sample, axis=1, mode="wrap")
    total //= len(rows) * len(columns)
    return total.reshape(height, width, 3)


@lru_cache(maxsize=256)
def _samples(old: int, new: int, channels: int) -> np.ndarray:
    """Indices `[sample, new * channels]` into a line of `old` pixels, evenly spread."""
    count = min(max(2, -(-old // new)), _MAX_SAMPLES)
    pixels = (2 * np.arange(new * count) + 1) * old // (2 * new * count)
    return (pixels.reshape(new, count).T[..., None] * channels + np.arange(channels)).reshape(
        count, -1
    )
