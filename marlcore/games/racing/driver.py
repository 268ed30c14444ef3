"""The scripted driver: pure pursuit along a line, or towards the open where there is none."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy.ndimage import minimum_filter1d
from scipy.spatial import KDTree

from marlcore._ext.games.racing.core import BEAMS, FIELD_OF_VIEW
from marlcore.games.racing.fitting import clear_of_walls, cramped
from marlcore.games.racing.lines import Line
from marlcore.games.racing.maps import Map

TOP_SPEED = 6.0  # m/s
CRAWL = 0.5  # m/s: a line recorded from a standing start must not hold the car there
CORNERING = 4.0  # m/s^2, at a friction coefficient of 1
BRAKING = 2.5  # m/s^2
GAP = 0.8  # m: it stops this far from whatever is ahead
MERGING = 0.25  # m: the most that it aims to the side, when it joins a line beside a wall

_ANGLES = np.linspace(-FIELD_OF_VIEW / 2, FIELD_OF_VIEW / 2, BEAMS, dtype=np.float32)
_FORWARD = slice(BEAMS // 6, BEAMS - BEAMS // 6)  # a quarter turn either way


class Driver:
    """Drives cars of that width along the race line, or else the centre line, or else by lidar."""

    def __init__(self, track: Map, centre: Line | None, race: Line | None, width: float) -> None:
        line, self._merges = race or centre, False
        if line and (race or cramped(track, line.evenly(0.1)[1], width).any()):
            # Such a line runs beside the walls, so a car that turned sharply onto it would crash.
            line, self._merges = clear_of_walls(track, line, width), True
        self._line = line
        if line is not None:
            self._arcs, points = line.evenly(0.1)
            self._nearest = KDTree(points)
            self._speeds = _speed_profile(line)

    def __call__(self, memory: Mapping[str, np.ndarray], envs: slice) -> np.ndarray:
        """Actions `[env, car, 2]` in float32, from the game's arrays."""
        state, scan = memory["state"][envs], memory["scan"][envs][..., _FORWARD]
        if self._line is None:
            bearing, distance, speed = _towards_the_open(scan)
        else:
            bearing, distance, speed = self._along_the_line(self._line, state)
        wheelbase = memory["lf"][envs] + memory["lr"][envs]
        steer = np.arctan(2 * wheelbase * np.sin(bearing) / distance)
        speed = speed * np.sqrt(np.minimum(memory["mu"][envs], 1))
        if self._line is None:
            speed = np.minimum(speed, 3 * (scan[..., 340:380].min(-1) - GAP / 2))
        else:
            speed = np.minimum(speed, 3 * (_gap_to_the_car_ahead(state) - GAP))
        return np.stack(
            [
                steer.clip(memory["s_min"][envs], memory["s_max"][envs]),
                speed.clip(0, memory["v_max"][envs]),
            ],
            axis=-1,
        ).astype(np.float32)

    def _along_the_line(self, line: Line, state: np.ndarray) -> tuple[np.ndarray, ...]:
        arcs = self._arcs[self._nearest.query(state[..., :2])[1]]
        aim = arcs + 0.5 + 0.15 * np.abs(state[..., 3])
        offset = line.points_at(aim) - state[..., :2]
        speed = line.sample(self._speeds, arcs)
        if self._merges:
            astray = ((state[..., :2] - line.points_at(arcs)) * line.left_at(arcs)).sum(-1)
            kept = (astray - astray.clip(-MERGING, MERGING)).clip(-1, 1)
            offset += kept[..., None] * line.left_at(aim)
            # The line may soon pass a wall on the car's side, so the car must join it promptly.
            speed = np.minimum(speed, np.interp(np.abs(astray), (0.1, 0.3), (TOP_SPEED, 1.0)))
        bearing = np.arctan2(offset[..., 1], offset[..., 0]) - state[..., 4]
        distance = np.maximum(np.hypot(offset[..., 0], offset[..., 1]), 0.1)
        return bearing, distance, speed


def _speed_profile(line: Line) -> np.ndarray:
    """The speed at each point, m/s: what its bend allows, and braking for those that follow."""
    squares = np.minimum(CORNERING / np.maximum(line.curvatures(), 1e-9), TOP_SPEED**2)
    if line.speeds is not None:
        squares = np.minimum(squares, line.speeds.clip(CRAWL, TOP_SPEED) ** 2)
    following = squares if line.closed else np.zeros_like(squares)
    squares = np.append(squares, following)
    budget = 2 * BRAKING * np.append(line.arcs, line.arcs + line.length)
    squares = np.minimum.accumulate((squares + budget)[::-1])[::-1] - budget
    return np.sqrt(squares[: len(line.arcs)].clip(0))


def _gap_to_the_car_ahead(state: np.ndarray) -> np.ndarray:
    """The metres `[env, car]` to the nearest car within 45 degrees of straight ahead."""
    places = state[..., 0] + 1j * state[..., 1]
    offsets = (places[:, None] - places[..., None]) * np.exp(-1j * state[..., 4, None])
    return np.where(offsets.real > np.abs(offsets.imag), np.abs(offsets), np.inf).min(-1)


def _towards_the_open(scan: np.ndarray) -> tuple[np.ndarray, ...]:
    """The bearing of the deepest wide view, a distance to aim at, and a speed."""
    angles = _ANGLES[_FORWARD]
    depth = minimum_filter1d(scan, 121, axis=-1)
    bearing = angles[(np.minimum(depth, 4) * np.cos(angles / 2)).argmax(-1)]
    crowding = np.maximum(0.7 - scan, 0) * np.sign(angles)  # walls close by push it away
    bearing = bearing - 1.5 * (crowding.max(-1) + crowding.min(-1))
    return bearing, np.full_like(bearing, 1.0), 3.0 - 1.5 * np.minimum(np.abs(bearing), 1)
