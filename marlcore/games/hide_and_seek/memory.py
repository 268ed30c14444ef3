"""Reading the game's arrays by name, and checking those of a snapshot."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from marlcore._ext.games.hide_and_seek.core import (
    BODY_FIELDS,
    EPISODE_FIELDS,
    LIMITS,
    STATUS_FIELDS,
)
from marlcore.games.attributes import require_within

#: Further than anything can get in the longest episode, in metres or radians.
FAR = 1e10
_RECORDS = {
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


def check_worlds(memory: Mapping[str, np.ndarray], rules: Mapping[str, Any]) -> None:
    """Refuse an index that leads out of an array, and a number that could overflow."""
    agents, count = rules["hiders"] + rules["seekers"], memory["bodies"].shape[1]
    is_agent = np.arange(count) < agents
    shape = {"cos": (-1.01, 1.01), "sin": (-1.01, 1.01), "half_x": (0, 100), "half_y": (0, 100)}
    ranges: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
        "bodies": (BODY_FIELDS, shape | dict.fromkeys(("vx", "vy", "spin"), (-200, 200))),
        "walls": (BODY_FIELDS[:6], shape),
        "episode": (
            EPISODE_FIELDS,
            {
                "clock": (0, rules["horizon"]),
                "inner_walls": (0, LIMITS["walls"]),
                "enclosed": (0, 1),
                "seen_steps": (0, rules["horizon"]),
            },
        ),
        "status": (
            STATUS_FIELDS,
            {
                "raised": (0, is_agent),
                "holding": (-1, count - 1),
                "locked": (0, ~is_agent),
                "owner": (0, agents - 1),
            },
        ),
    }
    for prefix in ("", "scene_"):
        # The rows of a scene that was not given, and of an env that was never reset, are zeros.
        used = memory["scene_given"] != 0 if prefix else memory["bodies"].any((1, 2))
        for name, (fields, known) in ranges.items():
            for column, field in enumerate(fields):
                label = f"{prefix}{name}.{field}"
                values = {label: memory[prefix + name][..., column]}
                require_within(values, label, *known.get(field, (-FAR, FAR)))
        held = memory[prefix + "status"][used, :, STATUS_FIELDS.index("holding")]
        if ((held != -1) & ~(is_agent & (held >= agents))).any():
            raise ValueError(f"in {prefix}status, a grab is not of an object by an agent")
        halves = memory[prefix + "bodies"][used, :, 4:6]
        absent = (halves == 0).all(-1) & ~is_agent
        if not ((halves >= 0.07).all(-1) | absent).all():
            raise ValueError(f"in {prefix}bodies, a body is thinner than any in the game")
    require_within(memory, "prep_measures", 0, FAR)
