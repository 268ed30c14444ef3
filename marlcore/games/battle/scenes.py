"""Scenes: every unit of a battle at one moment, as plain dicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore._ext.games.battle.core import RECRUIT_FIELDS, SIZE
from marlcore.games.battle.catalog import TYPES, UNITS
from marlcore.games.battle.scenarios import Scenario
from marlcore.games.fields import require_fields, require_list
from marlcore.validation import require_choice, require_count, require_number

SIDES = ("allies", "enemies")
_NO_ACTION = -1


def parse_scene(scene: Any, scenario: Scenario, rules: Mapping[str, Any]) -> tuple[np.ndarray, int]:
    """Check a scene. Return its units, float32 `[unit, RECRUIT_FIELDS]`, and its step count."""
    fields = ("last_actions", "episode_steps")
    if isinstance(scene, Mapping) and "map" in scene:  # A record holds results beside it.
        scene = {key: scene[key] for key in (*SIDES, *fields) if key in scene}
    require_fields("the scene", scene, SIDES, fields)
    rows = []
    for side, key in enumerate(SIDES):
        units = require_list(f"the scene's {key}", scene[key], rules[key])
        rows += [_parse_unit(f"{key}[{i}]", unit, scenario) for i, unit in enumerate(units)]
        _check_types([unit["type"] for unit in units], scenario, side)
    recruits = np.array(rows, np.float32)
    if scene.get("last_actions") is not None:
        recruits[: rules["allies"], RECRUIT_FIELDS.index("last_action")] = [
            require_count("a last action", action, 0, rules["actions"] - 1)
            for action in require_list("last_actions", scene["last_actions"], rules["allies"])
        ]
    return recruits, require_count(
        "episode_steps", scene.get("episode_steps", 0), 0, rules["limit"]
    )


def _parse_unit(name: str, unit: Any, scenario: Scenario) -> list[float]:
    require_fields(name, unit, ["type", "x", "y"], ["health", "shield", "cooldown", "energy"])
    facts = UNITS[require_choice("unit type", unit["type"], TYPES)]
    is_medivac = unit["type"] == "medivac"
    x, y = (require_number(f"{name}'s {axis}", unit[axis], -1e9, 1e9) for axis in "xy")
    x, y = np.array([x, y], np.float32).tolist()  # They will be stored so.
    if not (0 <= x < SIZE and 0 <= y < SIZE):
        raise ValueError(f"{name} is at ({x:g}, {y:g}), off the {SIZE} by {SIZE} map")
    defaults_and_limits = {
        "health": (facts["hp"], facts["hp"]),
        "shield": (facts["shield"], facts["shield"]),
        "cooldown": (0, 1e6),
        "energy": (50 * is_medivac, 200),
    }
    health, shield, cooldown, energy = (
        require_number(f"{name}'s {key}", unit.get(key, default), 0, most)
        for key, (default, most) in defaults_and_limits.items()
    )
    if health and not is_medivac and not scenario.terrain.is_walkable(x, y):
        raise ValueError(
            f"{name} is at ({x:g}, {y:g}), off the walkable ground of {scenario.name}; "
            'with terrain="flat" the whole map is walkable'
        )
    return [TYPES.index(unit["type"]), x, y, health, shield, cooldown, energy, _NO_ACTION]


def _check_types(types: list[str], scenario: Scenario, side: int) -> None:
    if scenario.lottery:
        for name in types:
            require_choice(f"unit type on {scenario.name}:", name, scenario.type_bits[side])
        return
    expected = sorted(recruit.type for recruit in scenario.sides[side])
    if sorted(types) != expected:
        raise ValueError(
            f"the {SIDES[side]} of {scenario.name} are {dict(Counter(expected))}, "
            f"but the scene has {dict(Counter(types))}"
        )
    if side == 0 and types != expected:
        raise ValueError(f"allies are listed by type, alphabetically, but the scene has {types}")


def describe_scene(units: Mapping[str, np.ndarray], allies: int, steps: int) -> dict[str, Any]:
    """Turn one env's rows, by name, into a scene that `parse_scene` accepts."""
    fields = {key: units[key].tolist() for key in ("x", "y", "health", "shield", "energy")}
    fields["cooldown"] = np.maximum(units["cooldown"], 0).tolist()
    described = [
        {"type": TYPES[kind], **{key: values[i] for key, values in fields.items()}}
        for i, kind in enumerate(units["kind"])
    ]
    last_actions = units["last_action"][:allies].tolist()
    return {
        "allies": described[:allies],
        "enemies": described[allies:],
        "last_actions": None if _NO_ACTION in last_actions else last_actions,
        "episode_steps": steps,
    }
