"""The settings of `smax`, its maps and its unit types. Names and figures are JaxMARL's."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from marlcore._ext.games.smax.core import SIDE_LIMIT, TYPE_LIMIT
from marlcore.compiled.settings import Setting
from marlcore.games.fields import require_fields, require_list
from marlcore.validation import require_choice, require_count, require_number

LARGEST = 1e6
TYPE_NAMES = ("marine", "marauder", "stalker", "zealot", "zergling", "hydralisk")
#: Setting -> (its value for each type, its least value, its meaning), as a UnitType orders them.
TRAITS = {
    "unit_type_velocities": ((3.15, 2.25, 4.13, 3.15, 4.13, 3.15), 0, "speed, a second"),
    "unit_type_attacks": ((9, 10, 13, 8, 5, 12), 0, "damage, a shot"),
    "unit_type_attack_ranges": ((5, 6, 6, 2, 2, 5), 0, "range, between centres"),
    "unit_type_sight_ranges": ((9, 10, 10, 9, 8, 9), 1e-3, "sight"),
    "unit_type_radiuses": ((0.375, 0.5625, 0.625, 0.5, 0.375, 0.625), 0, "radius"),
    "unit_type_health": ((45, 125, 160, 150, 35, 80), 1e-3, "full health"),
    "unit_type_weapon_cooldowns": ((0.61, 1.07, 1.87, 0.86, 0.5, 0.59), 1e-3, "seconds a shot"),
}

_GENERATORS = ("smacv2_position_generation", "smacv2_unit_type_generation")
_SIZES = ("num_allies", "num_enemies")
_MARINE, _STALKER, _ZEALOT, _HYDRALISK = [0], [2], [3], [5]


def _map(allies: list[int], enemies: list[int] | None = None, drawn: bool = False) -> dict:
    enemies = enemies or allies
    sizes = {"num_allies": len(allies), "num_enemies": len(enemies)}
    return {"unit_types": allies + enemies, **sizes, **dict.fromkeys(_GENERATORS, drawn)}


MAPS = {
    **{f"{count}m": _map(count * _MARINE) for count in (3, 8, 25)},
    **{f"{a}m_vs_{b}m": _map(a * _MARINE, b * _MARINE) for a, b in ((5, 6), (10, 11), (27, 30))},
    "2s3z": _map(2 * _STALKER + 3 * _ZEALOT),
    "3s5z": _map(3 * _STALKER + 5 * _ZEALOT),
    "3s5z_vs_3s6z": _map(3 * _STALKER + 5 * _ZEALOT, 3 * _STALKER + 6 * _ZEALOT),
    "3s_vs_5z": _map(3 * _STALKER, 5 * _ZEALOT),
    "6h_vs_8z": _map(6 * _HYDRALISK, 8 * _ZEALOT),
    **{f"smacv2_{count}_units": _map(count * _MARINE, drawn=True) for count in (5, 10, 20)},
}

_per_episode = partial(Setting, per_episode=True)
_side = partial(Setting, None, kind=int, low=1, high=SIDE_LIMIT)
SETTINGS = {
    "map_name": Setting(None, "2s3z, unless the units are given otherwise", choices=tuple(MAPS)),
    "enemy": Setting("script", "who plays the other side", choices=("script", "agents")),
    "rules": Setting("0.2", "the release of JaxMARL to follow: 0.2 or 0.1", kind=object),
    "scenario": Setting(None, "a map of your own: JaxMARL's Scenario, or a dict", kind=object),
    "num_allies": _side("without a map: how many allies; 5 if not given"),
    "num_enemies": _side("without a map: how many enemies; 5 if not given"),
    "smacv2_position_generation": Setting(None, "without a map: draw formations", kind=bool),
    "smacv2_unit_type_generation": Setting(None, "without a map: draw types", kind=bool),
    "observation_type": Setting(
        "unit_list",
        "every other unit, or two in each direction",
        choices=("unit_list", "conic"),
        changes_view=True,
    ),
    "action_type": Setting(
        "discrete", "a move or a target, or four numbers", choices=("discrete", "continuous")
    ),
    "see_enemy_actions": _per_episode(True, "observe the last orders of foes"),
    "walls_cause_death": _per_episode(True, "a unit that touches the edge dies"),
    "won_battle_bonus": _per_episode(1.0, "what a win pays", low=-LARGEST, high=LARGEST),
    "use_self_play_reward": _per_episode(False, "pay only the bonus, and charge it for a loss"),
    "enemy_shoots": _per_episode(True, "the enemy's script attacks"),
    "attack_mode": Setting("closest", "the script's next target", choices=("closest", "random")),
    "max_steps": Setting(100, "an episode has at most one step more", low=0, high=10**9),
    "map_width": Setting(32.0, "of the field", low=1, high=LARGEST),
    "map_height": Setting(32.0, "of the field", low=1, high=LARGEST),
    "world_steps_per_env_step": Setting(8, "ticks in a step", low=1, high=1024),
    "time_per_step": Setting(1 / 16, "seconds in a tick", low=1e-6, high=60),
    "unit_type_names": Setting(TYPE_NAMES, "each type's name, in scenes", kind=object),
    "unit_type_shorthands": Setting(None, "taken as JaxMARL takes it, and unused", kind=object),
    **{
        name: Setting(values, f"each type's {meaning}", kind=object)
        for name, (values, _, meaning) in TRAITS.items()
    },
}


def resolve(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the settings, and return them as JSON values, with `unit_types` for the map."""
    names = _listed("unit_type_names", given["unit_type_names"])
    require_count("the number of unit_type_names", len(names), high=TYPE_LIMIT)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"unit_type_names must be distinct words, not {names}")
    settings = {**given, "unit_type_names": names, **_line_up(given, len(names))}
    # The command line reads a release as a number.
    settings["rules"] = require_choice("rules", str(given["rules"]), ("0.2", "0.1"))
    for name, (_, least, _) in TRAITS.items():
        values = _listed(name, given[name])
        if len(values) != len(names):
            raise ValueError(
                f"{name} has {len(values)} entries, but there are {len(names)} unit_type_names"
            )
        checked = [require_number(f"each of {name}", value, least, LARGEST) for value in values]
        settings[name] = np.array(checked, np.float32).tolist()
    for name in ("map_name", "scenario", "unit_type_shorthands"):
        del settings[name]
    return settings


def _listed(name: str, value: Any) -> list[Any]:
    """JaxMARL's users hold these as JAX arrays."""
    return require_list(name, value.tolist() if hasattr(value, "tolist") else value)


def _line_up(given: Mapping[str, Any], type_count: int) -> dict[str, Any]:
    """A scenario's fields, from whichever of the three ways they were given in."""
    loose = {name: given[name] for name in (*_SIZES, *_GENERATORS) if given[name] is not None}
    if given["scenario"] is not None:
        if given["map_name"] is not None:
            raise ValueError("give map_name or scenario, but not both")
        source, line_up = "the scenario", _own_scenario(given["scenario"])
    elif given["map_name"] is None and loose:
        allies, enemies = (loose.get(name, 5) * _MARINE for name in _SIZES)
        return _map(allies, enemies) | loose
    else:
        source = given["map_name"] or "2s3z"
        line_up = MAPS[source]
    for name, value in loose.items():
        if value != line_up[name]:
            raise ValueError(f"{name} is {value}, but {source} has {line_up[name]}")
    if (highest := max(line_up["unit_types"])) >= type_count:
        raise ValueError(
            f"{source} has a unit of type {highest}, but there are {type_count} unit_type_names"
        )
    return line_up


def _own_scenario(scenario: Any) -> dict[str, Any]:
    fields = vars(scenario) if hasattr(scenario, "unit_types") else scenario
    require_fields("scenario", fields, ("unit_types", *_SIZES), _GENERATORS)
    line_up = {name: require_count(name, fields[name], high=SIDE_LIMIT) for name in _SIZES}
    types = _listed("unit_types", fields["unit_types"])
    require_list("unit_types", types, sum(line_up.values()))
    return {
        "unit_types": [require_count("each of unit_types", kind, 0) for kind in types],
        **line_up,
        **{name: bool(SETTINGS[name].check(name, fields.get(name))) for name in _GENERATORS},
    }
