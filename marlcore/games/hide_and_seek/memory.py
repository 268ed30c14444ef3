"""The game's arrays: their shapes and bounds, and reading them by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from marlcore._ext.games.hide_and_seek.core import (
    BODY_FIELDS,
    EPISODE_FIELDS,
    LIMITS,
    MEASURES,
    STATUS_FIELDS,
    WALL_ROWS,
)
from marlcore.games.memory import Field

#: Further than anything can get in the longest episode, in metres or radians.
FAR = 1e10
_RECORDS: dict[str, list[tuple[str, type]]] = {
    "bodies": [(name, np.float64) for name in BODY_FIELDS],
    "status": [(name, np.int32) for name in STATUS_FIELDS],
    "walls": [(name, np.float64) for name in BODY_FIELDS[:6]],
    "episode": [(name, np.int32) for name in EPISODE_FIELDS],
}
ARRAYS = tuple(_RECORDS)


class World(NamedTuple):
    """Views of one env's rows, as records: `world.bodies["x"]` is `[body]`."""

    bodies: np.ndarray
    status: np.ndarray
    walls: np.ndarray
    episode: np.ndarray


def world_of(memory: Mapping[str, np.ndarray], env: int) -> World:
    return World(*(memory[name][env].view(kind)[..., 0] for name, kind in _RECORDS.items()))


def body_slices(rules: Mapping[str, Any]) -> dict[str, slice]:
    """Where the hiders, seekers, boxes and ramps lie among the bodies."""
    slices, start = {}, 0
    for kind in ("hiders", "seekers", "boxes", "ramps"):
        slices[kind] = slice(start, start + rules[kind])
        start += rules[kind]
    return slices


def declaration(rules: Mapping[str, Any]) -> dict[str, Field]:
    """The bounds keep every index within its array, and every number from overflowing."""
    agents, count = rules["hiders"] + rules["seekers"], body_slices(rules)["ramps"].stop
    is_agent = np.arange(count) < agents
    bounds: dict[str, Any] = {
        **dict.fromkeys(("cos", "sin"), (-1.01, 1.01)),
        **dict.fromkeys(("half_x", "half_y"), (0, 100)),
        **dict.fromkeys(("vx", "vy", "spin"), (-200, 200)),
        **dict.fromkeys(("clock", "seen_steps"), (0, rules["horizon"])),
        "inner_walls": (0, LIMITS["walls"]),
        "enclosed": (0, 1),
        "raised": (0, is_agent),
        "holding": (-1, count - 1),
        "locked": (0, ~is_agent),
        "owner": (0, agents - 1),
    }

    def records(name: str, *rows: int) -> Field:
        columns, dtype = _RECORDS[name], _RECORDS[name][0][1]
        widest = (-FAR, FAR) if dtype is np.float64 else (-(2**31), 2**31 - 1)
        ends = zip(*(bounds.get(column, widest) for column, _ in columns), strict=True)
        low, high = (np.stack(np.broadcast_arrays(*end), -1) for end in ends)
        return Field(dtype, (*rows, len(columns)), low, high)

    return {
        "bodies": records("bodies", count),
        "status": records("status", count),
        "walls": records("walls", WALL_ROWS),
        "episode": records("episode"),
        "prep_measures": Field(np.float32, (len(MEASURES),), 0, FAR, in_scene=False),
    }


def check_worlds(arrays: Mapping[str, np.ndarray], agents: int) -> None:
    used = arrays["bodies"].any((1, 2))  # the rows of an env that was never reset are zeros
    held = arrays["status"][used, :, STATUS_FIELDS.index("holding")]
    is_agent = np.arange(held.shape[1]) < agents
    if ((held != -1) & ~(is_agent & (held >= agents))).any():
        raise ValueError("in status, a grab is not of an object by an agent")
    halves = arrays["bodies"][used, :, 4:6]
    absent = (halves == 0).all(-1) & ~is_agent
    if not ((halves >= 0.07).all(-1) | absent).all():
        raise ValueError("in bodies, a body is thinner than any in the game")
