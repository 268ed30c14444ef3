"""Centre lines and race lines: their geometry, and where they come from."""

from __future__ import annotations

import csv
import math
import os
import reprlib
from pathlib import Path
from typing import Any

import numpy as np

from marlcore.games.racing.line_files import parse_line_file

MAX_FILE_BYTES = 16 << 20
MAX_POINTS = 100_000
SAME_POINT = 1e-4  # m


class Line:
    """A path in the driving direction: a circuit, unless its ends are far apart.

    Attributes:
        points: `[segment + 1, 2]`. A circuit's last point repeats its first.
        arcs: `[segment + 1]` metres from the first point.
        speeds: `[segment + 1]` m/s, where the file has them.
    """

    def __init__(self, points: np.ndarray, speeds: np.ndarray | None = None) -> None:
        if not 2 <= len(points) <= MAX_POINTS:
            raise ValueError(f"a line needs 2 to {MAX_POINTS:,} points, not {len(points):,}")
        if not (np.abs(points) < 1e8).all():
            raise ValueError("a line's coordinates must be finite, and below 1e8 m")
        order = np.arange(len(points))
        gap = math.dist(points[0], points[-1])
        self.closed = bool(gap <= 0.5 * _hops(points).sum())
        if self.closed:
            order = np.append(order, 0)
        order = order[np.append(True, _hops(points[order]) > SAME_POINT)]
        if len(order) < 2:
            raise ValueError("a line's points must not all be the same")
        self.points = points[order]
        self.speeds = None if speeds is None else speeds[order]
        self.arcs = np.append(0, _hops(self.points).cumsum())
        self.length = float(self.arcs[-1])

    def sample(self, values: np.ndarray, arcs: np.ndarray) -> np.ndarray:
        """Interpolate one value per point at those arc lengths."""
        return np.interp(arcs % self.length if self.closed else arcs, self.arcs, values)

    def points_at(self, arcs: np.ndarray) -> np.ndarray:
        return np.stack([self.sample(axis, arcs) for axis in self.points.T], axis=-1)

    def evenly(self, spacing: float) -> tuple[np.ndarray, np.ndarray]:
        """Arc lengths from end to end, about `spacing` metres apart, and the points there."""
        arcs = np.linspace(0, self.length, min(int(self.length / spacing) + 2, MAX_POINTS))
        return arcs, self.points_at(arcs)

    def headings_at(self, arcs: np.ndarray, span: float = 0.2) -> np.ndarray:
        chord = self.points_at(arcs + span) - self.points_at(arcs - span)
        return np.arctan2(chord[..., 1], chord[..., 0])

    def left_at(self, arcs: np.ndarray) -> np.ndarray:
        """Unit vectors `[..., 2]` that point to the left of the line."""
        headings = self.headings_at(arcs, span=0.5)
        return np.stack([-np.sin(headings), np.cos(headings)], axis=-1)

    def curvatures(self, span: float = 0.5) -> np.ndarray:
        """The unsigned curvature at each point, 1/m, averaged over `span` metres either way."""
        ahead, behind = (self.arcs + shift for shift in (span, -span))
        if not self.closed:
            ahead, behind = ahead.clip(0, self.length), behind.clip(0, self.length)
        turn = self.headings_at(ahead) - self.headings_at(behind)
        return np.abs((turn + np.pi) % (2 * np.pi) - np.pi) / (2 * span)


def _hops(points: np.ndarray) -> np.ndarray:
    return np.hypot(*np.diff(points, axis=0).T)


def load_line(name: str, source: Any) -> Line:
    """The line that the setting `name` gives, as the path of a CSV file or as points `[n, 2]`."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"there is no {name} file {path}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{path} is too large for a line: over {MAX_FILE_BYTES >> 20} MiB")
        try:
            return Line(*parse_line_file(path.read_text("utf-8-sig", errors="replace"), MAX_POINTS))
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{path}: {error}") from None
    try:
        points = np.array(source, np.float64)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"{name} must be a path or points [n, 2], not {reprlib.repr(source)}")
    return Line(points)


def find_centre_line(map_path: Path) -> Path | None:
    """Find NAME_centerline.csv beside NAME_map.yaml or NAME.yaml, as in f1tenth_racetracks."""
    stems = (map_path.stem, map_path.stem.removesuffix("_map"))
    candidates = (map_path.with_name(f"{stem}_centerline.csv") for stem in stems)
    return next((path for path in candidates if path.is_file()), None)
