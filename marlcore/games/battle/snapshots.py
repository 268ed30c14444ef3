"""Which snapshots a battle accepts: its identity, those of version 1, and checks on its memory."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np

from marlcore._ext.games.battle.core import (
    FLOAT_ROWS,
    INT_ROWS,
    LAST_PHASE,
    READY_PHASE,
    RECRUIT_FIELDS,
    SIZE,
)
from marlcore.compiled.bounds import require_within
from marlcore.games.battle.catalog import TYPES
from marlcore.games.battle.rules import row_length, spelt_out
from marlcore.games.battle.scenarios import Scenario, choose_scenario
from marlcore.games.battle.scenes import SIDES

_NOBODY = -1
_UNIT_ROWS = ("target", "engaged", "last_engaged", "victim", "heuristic_target")
#: Each of these rows repeats a figure of the unit's kind: row -> figure.
_COPIED_ROWS = {
    "max_health": "health",
    "max_shield": "shield",
    **{name: name for name in ("regeneration", "radius", "speed", "range", "scan_range", "sight")},
    **{name: name for name in ("layer", "target_planes")},
}
_FAR_EDGE = np.nextafter(np.float32(SIZE), np.float32(0))
#: No number of a real battle is larger, and sums and products of such numbers stay finite.
_LARGEST = 2.0**24


def identity_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Describe the game that the settings make, in one form however they were written."""
    scenario = choose_scenario(settings)
    identity = spelt_out(scenario, settings) | {
        "map_name": scenario.name,
        "terrain": scenario.terrain.name,
        "n_units": len(scenario.sides[0]),
        "n_enemies": len(scenario.sides[1]),
    }
    if settings["lineup"] is not None:
        # These are lists, because the order of the groups decides the slots and the packing.
        identity["lineup"] = {
            name: [[*recruit, len(list(group))] for recruit, group in groupby(side)]
            for name, side in zip(SIDES, scenario.sides, strict=True)
        }
    if lottery := scenario.lottery:
        drawn = {name: weight for name, weight in lottery.weights.items() if weight}
        identity["capability_config"] = {
            "weights": drawn,
            "exception_unit_types": sorted(drawn.keys() & lottery.need_company),
            "observe": lottery.observe_types,
            "reflect_chance": lottery.reflect_chance,
        }
    return identity


def lengthen_rows(memory: dict[str, np.ndarray]) -> None:
    """Add the spare slots that version 1, whose rows were multiples of 8 long, did not have."""
    length = memory["reals"].shape[-1]
    for name in ("reals", "wholes"):
        memory[name] = np.pad(memory[name], [(0, 0), (0, 0), (0, row_length(length) - length)])
    memory["wholes"][:, [INT_ROWS.index(name) for name in _UNIT_ROWS], length:] = _NOBODY


def check_battle(
    memory: Mapping[str, np.ndarray], scenario: Scenario, rules: Mapping[str, Any]
) -> None:
    """Raise ValueError unless every index and place that the rules follow is in range."""
    require_within(memory, "status", 0, [rules["limit"] + 1, 1, 1])
    require_within(memory, "scene_clock", 0, rules["limit"] + 1)
    rows = dict(zip(FLOAT_ROWS, memory["reals"].swapaxes(0, 1), strict=True))
    rows |= dict(zip(INT_ROWS, memory["wholes"].swapaxes(0, 1), strict=True))
    count = rules["allies"] + rules["enemies"]
    for name in FLOAT_ROWS:
        largest = np.inf if name == "ticks_since_hit" else _LARGEST
        require_within(rows, name, -largest, largest)
    in_use = np.arange(rules["stride"]) < count
    for name in _UNIT_ROWS:
        require_within(rows, name, _NOBODY, np.where(in_use, count - 1, _NOBODY))
    require_within(rows, "health", 0, np.where(in_use, _LARGEST, 0))
    require_within(rows, "phase", READY_PHASE, LAST_PHASE)
    attacking = rows["phase"] != READY_PHASE
    require_within(rows, "countdown", 0, np.where(attacking, _LARGEST, 0))
    require_within(rows, "victim", np.where(attacking, 0, _NOBODY), count)

    units = {name: row[:, :count] for name, row in rows.items()}
    _check_recruits(units, scenario, rules)
    _check_units(units, rules)
    scenes = np.moveaxis(memory["scene"][memory["scene_clock"] > 0], 2, 0)
    try:
        _check_recruits(dict(zip(RECRUIT_FIELDS, scenes, strict=True)), scenario, rules)
    except ValueError as error:
        raise ValueError(f"in a kept scene, {error}") from None


def _figures(rules: Mapping[str, Any], name: str, kinds: np.ndarray) -> np.ndarray:
    return np.array([kind[name] for kind in rules["kinds"]], np.float32)[kinds.astype(int)]


def _check_recruits(
    units: Mapping[str, np.ndarray], scenario: Scenario, rules: Mapping[str, Any]
) -> None:
    """Check the fields, each `[env, unit]`, that a running battle shares with a scene."""
    for side, kinds in enumerate(np.split(units["kind"], [rules["allies"]], axis=1)):
        fielded = [TYPES.index(name) for name in scenario.types(side)]
        if (wrong := kinds[~np.isin(kinds, fielded)]).size:
            raise ValueError(f"kind {wrong[0]} is not among the {SIDES[side]} of {scenario.name}")
    for name in ("x", "y"):
        require_within(units, name, 0, _FAR_EDGE)
    for name in ("health", "shield"):
        require_within(units, name, 0, _figures(rules, name, units["kind"]))
    require_within(units, "cooldown", -_LARGEST, _LARGEST)
    require_within(units, "energy", 0, _LARGEST)
    require_within(units, "last_action", _NOBODY, rules["actions"] - 1)


def _check_units(units: Mapping[str, np.ndarray], rules: Mapping[str, Any]) -> None:
    """Check the rows, each `[env, unit]`, that only a running battle has."""
    allies = rules["allies"]
    for row, figure in _COPIED_ROWS.items():
        expected = _figures(rules, figure, units["kind"])
        require_within(units, row, expected, expected)
    # An enemy's goal selects a route. An ally's may lie off the map.
    is_enemy = np.arange(units["kind"].shape[1]) >= allies
    for name in ("goal_x", "goal_y"):
        low, high = np.where(is_enemy, 0, -_LARGEST), np.where(is_enemy, _FAR_EDGE, _LARGEST)
        require_within(units, name, low, high)
    # The heuristic turns its target into an action: an ally for a healer, and else an enemy.
    chosen, heals = units["heuristic_target"] != _NOBODY, units["target_planes"] == 0
    low, high = np.where(heals, 0, allies), np.where(heals, allies, len(is_enemy)) - 1
    require_within(units, "heuristic_target", np.where(chosen, low, _NOBODY), high)
