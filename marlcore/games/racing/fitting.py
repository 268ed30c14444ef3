"""How a line fits its map: whether it is on the track at all, and a way along it with room."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy.ndimage import gaussian_filter1d, label, minimum_filter1d

from marlcore.games.racing.lines import Line
from marlcore.games.racing.maps import Map

MOST_ASTRAY = 0.25  # the share of a line that may be off the track, as where it cuts corners
MOST_WALLED_OFF = 0.1  # the share that may be in the open beyond the track's walls
SCRAPING = 0.2  # m between a wall and a car's side, below which it may crash as it steers
SPARE_ROOM = 0.35  # m between a wall and a car's side, on a line that has been moved
SPACING = 0.1  # m between the points of such a line
_OFFSETS = np.arange(-48, 49) * 0.025  # m to the left; each point may take the next over
_RUN_UP = 100  # points of a circuit that are repeated at either end, so that its ends meet


def require_on_track(track: Map, line: Line, what: str) -> None:
    """Raise if much of the line is in walls, outside the map, or walled off from the rest.

    Many maps draw only thin borders, and there a wrong line meets few wall cells. It still leaves
    the track, which is taken to be the open region that holds most of it.
    """
    arcs, points = line.evenly(track.resolution / 2)
    if line.closed:
        points = points[arcs <= line.arcs[-2]]  # the way back to the start is only our assumption
    room = track.lidar.clearance(points)
    if (on_track := room > 0).all():
        return
    if on_track.any():
        columns, rows = np.floor(track.to_cells(*points[on_track].T)).astype(int)
        regions = label(~track.walls)[0]
        found = regions[rows.clip(0, len(regions) - 1), columns.clip(0, regions.shape[1] - 1)]
        on_track[room > 0] = found == np.bincount(found).argmax()
    share, walled_off = 1 - on_track.mean(), (room > 0) & ~on_track
    if share > MOST_ASTRAY or walled_off.mean() > MOST_WALLED_OFF:
        places = {
            "outside the map": room < 0,
            "inside walls": room == 0,
            "walled off from the rest": walled_off,
        }
        place = max(places, key=lambda name: places[name].sum())
        x, y = points[places[place].argmax()]
        raise ValueError(
            f"{share:.0%} of {what} is off the track, mostly {place}, as at ({x:.2f}, {y:.2f}); "
            "is it this map's line, with x and y in metres?"
        )


def cramped(track: Map, points: np.ndarray, width: float) -> np.ndarray:
    """Whether a car of that width would scrape a wall at each of `points` `[..., 2]`."""
    return track.lidar.clearance(points).reshape(points.shape[:-1]) < width / 2 + SCRAPING


def clear_of_walls(track: Map, line: Line, width: float) -> Line:
    """The line, eased sideways wherever a car of that width would have little room."""
    arcs, points = line.evenly(SPACING)
    if line.closed:
        arcs, points = arcs[:-1], points[:-1]
    left = line.left_at(arcs)
    room = np.stack([track.lidar.clearance(points + offset * left) for offset in _OFFSETS], axis=1)
    lack = (width / 2 + SPARE_ROOM - minimum_filter1d(room, 9, axis=0)).clip(0)
    # A wall costs so much that the way never crosses a thin one to the open land behind it.
    costs = _OFFSETS**2 + 100 * lack**2 + 1e4 * (room <= 0)
    run_up = _RUN_UP if line.closed else 0
    chosen = _cheapest_way(np.pad(costs, ((run_up, run_up), (0, 0)), "wrap"))
    offsets = gaussian_filter1d(_OFFSETS[chosen], 4, mode="nearest")[run_up:][: len(arcs)]
    speeds = None if line.speeds is None else line.sample(line.speeds, arcs)
    return Line(points + offsets[:, None] * left, speeds)


def _cheapest_way(costs: np.ndarray) -> np.ndarray:
    """A column for each row of `costs`, at most one from the last row's, with the least sum."""
    totals = np.pad(costs, ((0, 0), (1, 1)), constant_values=np.inf)
    for before, row in pairwise(totals):
        row[1:-1] += np.minimum(np.minimum(before[:-2], before[2:]), before[1:-1])
    way = [int(totals[-1].argmin())]
    for row in totals[-2::-1]:
        way.append(way[-1] - 1 + int(row[way[-1] - 1 : way[-1] + 2].argmin()))
    return np.array(way[::-1]) - 1
