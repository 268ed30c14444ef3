"""What a robot observes: the spaces, and the tables from which the compiled views are filled."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple, flatdim
from numpy.lib.stride_tricks import sliding_window_view

from marlcore._ext.games.warehouse.core import CELL

_CODES = np.arange(256)  # every byte that a cell can be
_ROBOT, _HEADING = _CODES & CELL["robot"] > 0, _CODES // CELL["heading_unit"] % 4
#: A layer of an image -> its value for each byte.
LAYERS = {
    "shelves": _CODES & CELL["shelf_bits"] > 0,
    "requests": _CODES & CELL["requested"] > 0,
    "agents": _ROBOT,
    "agent_direction": _ROBOT * (1 + _HEADING),
    "agent_load": _CODES & CELL["loaded"] > 0,
    "goals": _CODES & CELL["goal"] > 0,
    "accessible": _CODES & (CELL["robot"] | CELL["outside"]) == 0,
}
_QUARTER_TURNS = (0, 2, 3, 1)  # anticlockwise, that bring each heading to the top of an image


def view_tables(shape: tuple[int, ...], settings: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The arrays of the compiled `Senses`, for a floor of that shape."""
    reach, area = settings["sensor_range"], shape[0] * shape[1]
    side = 2 * reach + 1
    numbered = np.pad(np.arange(area, dtype=np.uint16).reshape(shape), reach, constant_values=area)
    window = np.arange(side * side, dtype=np.uint16).reshape(side, side)
    turns = np.multiply(_QUARTER_TURNS, settings["image_observation_directional"])
    places = np.indices(shape).reshape(2, -1).T[:, ::-1]
    if settings["normalised_coordinates"]:
        places = places / np.maximum(places.max(0), 1)
    # A cell without a robot reads as heading up. The last column pads a row to eight floats.
    sensed = [_ROBOT, np.eye(4)[_HEADING], LAYERS["shelves"], LAYERS["requests"], 0 * _CODES]
    tables = {
        "windows": sliding_window_view(numbered, (side, side)).reshape(area, -1),
        "turns": np.array([np.rot90(window, turn).ravel() for turn in turns]),
        "places": places.astype(np.float32),
        "sensed": np.column_stack(sensed).astype(np.float32),
        "pixels": np.array([LAYERS[n] for n in settings["image_observation_layers"]], np.float32),
    }
    return {name: np.ascontiguousarray(table) for name, table in tables.items()}


def observation_space(shape: tuple[int, ...], settings: Mapping[str, Any]) -> Space:
    kind, side = settings["observation_type"], 2 * settings["sensor_range"] + 1
    if kind in ("image", "image_dict"):
        tops = [LAYERS[name].max() for name in settings["image_observation_layers"]]
        highs = np.repeat(np.array(tops, np.float32), side * side).reshape(-1, side, side)
        image = Box(np.zeros_like(highs), highs)
        features = Box(-np.inf, np.inf, (6,))
        return image if kind == "image" else Dict([("features", features), ("image", image)])
    normalised = settings["normalised_coordinates"]
    location: Space = Box(0, 1, (2,)) if normalised else Box(0, max(shape), (2,), np.int32)
    flag, heading, bits = MultiBinary(1), Discrete(4), settings["msg_bits"]
    message = [("local_message", MultiBinary(bits))] if bits else []
    own = [("carrying_shelf", flag), ("direction", heading), ("on_highway", flag)]
    shelf = [("has_shelf", flag), ("shelf_requested", flag)]
    sensor = Dict([("has_agent", flag), ("direction", heading), *message, *shelf])
    whole = Dict(
        [("self", Dict([("location", location), *own])), ("sensors", Tuple([sensor] * side**2))]
    )
    return whole if kind == "dict" else Box(-np.inf, np.inf, (flatdim(whole),))


def state_space(shape: tuple[int, ...], robots: int) -> Box:
    robot = [shape[1] - 1, shape[0] - 1, 1, 1, 1, 1, 1, 1]
    highs = np.array(robot * robots + [CELL["requested"]] * (shape[0] * shape[1]), np.uint8)
    return Box(np.zeros_like(highs), highs, dtype=np.uint8)
