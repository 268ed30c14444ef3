"""Envs' pictures with their captions, laid out alike in the window and in videos."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from marlcore.wrappers.rendering.mosaic import Size, arrange, cell_of

CAPTION_HEIGHT = 22
CAPTION_COLOR = (214, 220, 232)
_GAP = 6


@dataclass(frozen=True)
class Tile:
    env: int
    picture: np.ndarray  # uint8 [height, width, 3]
    step: int
    returns: Mapping[str, float]  # so far in the episode; NaN if its start was not seen

    def captions(self) -> tuple[str, ...]:
        """From the fullest to the shortest."""
        values = [_number(value) for value in self.returns.values()]
        named = "  ".join(map(" ".join, zip(self.returns, values, strict=True)))
        bare = " / ".join(values)
        return (
            f"env {self.env}   step {self.step}   {named}",
            f"env {self.env}  step {self.step}  {bare}",
            f"#{self.env}  {self.step}  {bare}",
            f"#{self.env}",
            "",
        )


def _number(value: float) -> str:
    if math.isnan(value):
        return "?"
    return f"{value + 0.0:.0f}" if 100 <= abs(value) < 1e6 else f"{value + 0.0:.3g}"


class Sheet:
    """Tiles in a grid within `size`. None leaves a place blank; at least one is a tile."""

    def __init__(
        self, tiles: Sequence[Tile | None], size: Size, captioned: bool, zoom: float = math.inf
    ) -> None:
        self._tiles = tiles
        cell = cell_of([tile.picture for tile in tiles if tile])
        roomy = min(arrange(len(tiles), cell, size).tile) >= 2 * CAPTION_HEIGHT
        margins = (_GAP, CAPTION_HEIGHT) if captioned and roomy else (0, 0)
        self.grid = arrange(len(tiles), cell, size, *margins, zoom)

    def image(self, size: Size) -> np.ndarray:
        return self.grid.paint([tile.picture if tile else None for tile in self._tiles], size)

    def captions(
        self, size: Size, width_of: Callable[[str], float]
    ) -> Iterator[tuple[str, int, int]]:
        """The fullest wording that fits every tile, and the (x, y) of its left middle."""
        if not self.grid.header:
            return
        placed = [
            (tile.captions(), x, y - CAPTION_HEIGHT // 2 + 2)
            for tile, (x, y) in zip(self._tiles, self.grid.corners(size), strict=True)
            if tile
        ]
        for level, texts in enumerate(zip(*(captions for captions, _, _ in placed), strict=True)):
            if all(width_of(text) <= self.grid.tile[0] for text in texts):
                yield from ((captions[level], x, y) for captions, x, y in placed)
                return
