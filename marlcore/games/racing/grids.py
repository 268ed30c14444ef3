"""Where the cars start when a reset gives no poses."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import label, minimum_filter1d
from scipy.spatial import KDTree

from marlcore._ext.games.racing.core import BEAMS, FIELD_OF_VIEW
from marlcore.games.racing.fitting import clear_of_walls, cramped
from marlcore.games.racing.lines import Line
from marlcore.games.racing.maps import Map

RANDOM_GRIDS = 1024


def grids_on_line(
    track: Map, line: Line, cars: int, length: float, width: float, random: bool
) -> np.ndarray:
    """Poses `[grid, car, 3]` in single file, car 0 in front, at the line's start or all along it.

    A grid on which a car would scrape a wall is moved away from it.
    """
    behind = min(2.5 * length, line.length / cars) * np.arange(cars)
    if (needed := 1.5 * length * cars) > line.length:
        raise ValueError(
            f"{cars} cars need {needed:.1f} m of centre line to start on, and it is "
            f"{line.length:.1f} m long"
        )
    first = 0 if line.closed else behind[-1]
    fronts = np.linspace(first, line.length, RANDOM_GRIDS if random else 1, endpoint=False)
    arcs = fronts[:, None] - behind
    grids = _poses_at(line, arcs)
    free = (track.lidar.clearance(grids[..., :2]).reshape(arcs.shape) > 0).all(1)
    if not free.any():
        try:
            track.require_free(grids[0])
        except ValueError as error:
            raise ValueError(f"{error}, on the centre line; is it this map's line?") from None
    first_move = line.points_at(arcs[..., None] + [0, length / 2, length])
    if (tight := free & cramped(track, first_move, width).any((1, 2))).any():
        clear = clear_of_walls(track, line, width)
        moved = _poses_at(clear, clear.arcs[KDTree(clear.points).query(grids[..., :2])[1]])
        tight &= track.lidar.clearance(moved[..., :2]).reshape(arcs.shape).min(1) > width / 2
        grids[tight] = moved[tight]
    return grids[free]


def _poses_at(line: Line, arcs: np.ndarray) -> np.ndarray:
    return np.dstack([line.points_at(arcs), line.headings_at(arcs)])


def grid_in_the_open(track: Map, cars: int, length: float) -> np.ndarray:
    """Poses `[1, car, 3]` as near the world's origin as there is room, facing the longest view.

    Mapping starts at the origin, so that is on the track, whereas the most open place is often
    the unexplored land around it. Where a map is too small, cars overlap.
    """
    room = track.field[:-1, :-1]
    roomy = room >= min(length / track.resolution, room.max())
    rows, columns = _cells_near(roomy, *track.to_cells(0.0, 0.0), count=1)
    regions = label(roomy)[0]
    per_car = np.ceil(2.5 * length / track.resolution) ** 2
    rows, columns = _cells_near(
        regions == regions[rows[0], columns[0]], columns[0], rows[0], int(4 * cars * per_car)
    )
    places = track.to_world(columns + 0.5, rows + 0.5)
    gaps = np.full(len(places), np.inf)
    chosen = []
    for _ in range(cars):
        chosen.append(places[np.minimum(gaps, 2.5 * length).argmax()])
        gaps = np.minimum(gaps, np.hypot(*(places - chosen[-1]).T))
    poses = np.column_stack([chosen, np.zeros(cars)])
    for pose in poses:  # each looks roughly the way that car 0 does
        pose[2] = _longest_view(track, pose, poses[0, 2])
    return poses[None]


def _cells_near(mask: np.ndarray, column: float, row: float, count: int) -> tuple[np.ndarray, ...]:
    """The rows and columns of about the `count` nearest true cells, nearest first."""
    column, row = int(np.clip(column, 0, mask.shape[1])), int(np.clip(row, 0, mask.shape[0]))
    reach = 16
    while True:
        top, left = max(row - reach, 0), max(column - reach, 0)
        rows, columns = np.nonzero(mask[top : row + reach, left : column + reach])
        if len(rows) >= count or reach > max(mask.shape):
            break
        reach *= 2
    rows, columns = rows + top, columns + left
    order = np.argsort((rows - row) ** 2 + (columns - column) ** 2, kind="stable")[:count]
    return rows[order], columns[order]


def _longest_view(track: Map, pose: np.ndarray, roughly: float) -> float:
    angles = np.linspace(-FIELD_OF_VIEW / 2, FIELD_OF_VIEW / 2, BEAMS)
    ranges = minimum_filter1d(track.lidar.scan([*pose[:2], roughly])[0], 41)  # not through a crack
    return roughly + float(angles[(ranges * np.cos(angles / 2)).argmax()])
