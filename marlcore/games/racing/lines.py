"""Centre lines and race lines: their geometry, and their CSV files."""

from __future__ import annotations

import csv
import math
import os
import re
import reprlib
from pathlib import Path
from typing import Any

import numpy as np

MAX_FILE_BYTES = 16 << 20
MAX_POINTS = 100_000
SAME_POINT = 1e-4  # m

_COMMENT = re.compile(r'"?#(?![A-Z/0]{3,5}[!?]|N/A).*')  # #REF! is a spreadsheet's lost value
_COLUMN_NAMES = {
    "x": ("x", "xm", "xrefm", "posx", "positionx"),
    "y": ("y", "ym", "yrefm", "posy", "positiony"),
    "speed": ("vxmps", "vx", "v", "vmps", "speed", "speedmps", "velocity", "vxms", "speedms"),
}
_RACE_LINE_COLUMNS = {"x": 1, "y": 2, "speed": 5}  # of s, x, y, psi, kappa, vx, ax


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

    def headings_at(self, arcs: np.ndarray, span: float = 0.2) -> np.ndarray:
        chord = self.points_at(arcs + span) - self.points_at(arcs - span)
        return np.arctan2(chord[..., 1], chord[..., 0])

    def curvatures(self, span: float = 0.5) -> np.ndarray:
        """1/m at each point, unsigned, averaged over `span` metres either way."""
        ahead, behind = (self.arcs + shift for shift in (span, -span))
        if not self.closed:
            ahead, behind = ahead.clip(0, self.length), behind.clip(0, self.length)
        turn = self.headings_at(ahead) - self.headings_at(behind)
        return np.abs((turn + np.pi) % (2 * np.pi) - np.pi) / (2 * span)


def _hops(points: np.ndarray) -> np.ndarray:
    return np.hypot(*np.diff(points, axis=0).T)


def load_line(name: str, source: Any) -> Line:
    """The setting `name`: the path of a CSV file, or points `[n, 2]`."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"there is no {name} file {path}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{path} is too large for a line: over {MAX_FILE_BYTES >> 20} MiB")
        try:
            return _parse(path.read_text("utf-8-sig", errors="replace"))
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
    """`NAME_centerline.csv` beside `NAME_map.yaml` or `NAME.yaml`, as in f1tenth_racetracks."""
    stems = (map_path.stem, map_path.stem.removesuffix("_map"))
    candidates = (map_path.with_name(f"{stem}_centerline.csv") for stem in stems)
    return next((path for path in candidates if path.is_file()), None)


def _parse(text: str) -> Line:
    if "\0" in text:
        raise ValueError("this is not UTF-8 text; save it as CSV in UTF-8")
    lines = text.split("\n")
    if len(lines) > 3 * MAX_POINTS:
        raise ValueError(f"it has {len(lines):,} lines, and the limit is {MAX_POINTS:,} points")
    delimiter = _delimiter(lines)
    header: dict[str, int] | None = None
    width = 0
    rows: list[tuple[int, list[str]]] = []
    for number, line in enumerate(lines, 1):
        cells = _cells(_COMMENT.sub("", line), delimiter)
        if any(_number(cell) is not None for cell in cells):
            rows.append((number, cells))
        elif header is None and (header := _header(line)):
            rows, width = [], len(_names(line))  # titles come before it
        elif rows and any(cells) and not _header(line):
            rows.append((number, cells))  # refused below, unless a header follows
    if not rows:
        raise ValueError("it has no rows of numbers, separated by commas, semicolons or tabs")
    columns = header or _unnamed_columns(rows)
    width = width or len(rows[0][1])
    table = np.empty((len(rows), len(columns)))
    for index, (number, cells) in enumerate(rows):
        if len(cells) > width:
            raise ValueError(
                f"line {number} has {len(cells)} values where {width} are expected; with decimal "
                "commas, separate values by semicolons"
            )
        for place, (name, column) in enumerate(columns.items()):
            cell = cells[column] if column < len(cells) else ""
            if (value := _number(cell)) is None or not math.isfinite(value):
                raise ValueError(f"line {number}: {name} must be a number, not {cell[:40]!r}")
            table[index, place] = value
    return Line(table[:, :2], table[:, 2] if "speed" in columns else None)


def _delimiter(lines: list[str]) -> str:
    """That of a row in the middle, where titles and notes are least likely."""
    filled = [content for line in lines if (content := _COMMENT.sub("", line).strip())]
    middle = filled[len(filled) // 2] if filled else ""
    return next((mark for mark in ";|\t," if mark in middle.replace(",\t", ",")), " ")


def _cells(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line.strip("\r ")], delimiter=delimiter, skipinitialspace=True)
    cells = [cell.strip() for cell in next(reader, [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def _names(line: str) -> list[str]:
    """A line's cells as column names: in lower case, without punctuation or a comment's mark."""
    line = line.replace("#", "").strip(" ")
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in _cells(line, _delimiter([line]))]


def _header(line: str) -> dict[str, int] | None:
    """The columns of x, y and perhaps speed, if this line names them."""
    names = _names(line)
    found = {
        key: names.index(name)
        for key, spellings in _COLUMN_NAMES.items()
        for name in reversed(spellings)
        if name in names
    }
    return found if "x" in found and "y" in found else None


def _unnamed_columns(rows: list[tuple[int, list[str]]]) -> dict[str, int]:
    """x and y come first, except after a first column that only rises: a distance or a count."""
    width = len(rows[0][1])
    first = np.array([_number(cells[0]) for _, cells in rows], np.float64)
    if width < 3 or len(rows) < 3 or not (np.diff(first) > 0).all():
        return {"x": 0, "y": 1}
    if width == 7:
        return _RACE_LINE_COLUMNS
    raise ValueError(
        "its first column only rises, so it may not be x; add a header line that names the "
        "columns x_m and y_m"
    )
