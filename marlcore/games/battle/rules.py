"""Turns a scenario and the settings into the structs of world.h, as dicts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from marlcore._ext.games.battle.core import LAYERS, WEAPONS
from marlcore.games.battle.catalog import TICKS_PER_SECOND, TYPES, UNITS
from marlcore.games.battle.scenarios import MAX_SIDE, Lottery, Scenario

BASIC_ACTIONS = 6
_PLANES = {"ground": 1, "air": 2}
_WEAPONS = {"colossus": "line", "baneling": "blast", "medivac": "heal"}
_LAYERS = {"colossus": "stilts", "medivac": "air"}
_LEAST_SCAN_RANGE = 5


def spelt_out(scenario: Scenario, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings, with the defaults that depend on the scenario filled in."""
    # SMACv2's constructor has two of these off, and the configuration that it ships has them on.
    shipped = scenario.lottery is not None and settings["capability_config"] is None
    defaults = {
        "use_unit_ranges": shipped,
        "obs_own_pos": shipped,
        "allies_present": len(scenario.sides[0]),
        "enemies_present": len(scenario.sides[1]),
    }
    return {
        **settings,
        **{name: value for name, value in defaults.items() if settings[name] is None},
        "obs_own_health": settings["obs_own_health"] or settings["obs_all_health"],
    }


def row_length(units: int) -> int:
    """Round up to a whole number of the vectors that a battle of this size may use."""
    return 8 if units <= 8 else 16 * math.ceil(units / 16)


def build_rules(scenario: Scenario, settings: Mapping[str, Any], limit: int) -> dict[str, Any]:
    settings = spelt_out(scenario, settings)
    allies, enemies = map(len, scenario.sides)
    actions = BASIC_ACTIONS + (max(allies, enemies) if "medivac" in scenario.types(0) else enemies)
    footprints = accumulate(UNITS[recruit.type]["radius"] ** 2 for recruit in scenario.sides[1])
    crowd_radii = [1.5 * math.sqrt(footprint) + 0.5 for footprint in footprints]
    rally_from, rally_to = scenario.rally or [(16, 16)] * 2
    fielded = scenario.types(0) | scenario.types(1)
    return {
        "allies": allies,
        "enemies": enemies,
        "actions": actions,
        "limit": limit,
        "stride": row_length(allies + enemies),
        "enemy_hunts": scenario.rally is None,
        "clips_reward": scenario.lottery is not None,
        "medivacs_surrender": "medivac" in scenario.types(0),
        "reports_limit": settings["continuing_episode"],
        "unit_ranges_by_default": settings["use_unit_ranges"],
        "crowd_radius": crowd_radii + [0] * (MAX_SIDE - enemies),
        "largest_radius": max(UNITS[name]["radius"] for name in fielded),
        "rally_from": rally_from,
        "rally_to": rally_to,
        "kinds": [_kind(name, scenario) for name in TYPES],
        "view": _view(scenario, settings, actions),
        "lottery": _lottery(scenario.lottery),
    }


def _damage(attacker: Mapping[str, Any], victim: Mapping[str, Any]) -> float:
    if "structure" in victim["attributes"] and "structure_damage" in attacker:
        return attacker["structure_damage"]
    bonuses = (attacker["bonuses"].get(attribute, 0) for attribute in victim["attributes"])
    return attacker["damage"] + sum(bonuses)


def _kind(name: str, scenario: Scenario) -> dict[str, Any]:
    unit = UNITS[name]
    return {
        "health": unit["hp"],
        "shield": unit["shield"],
        "armour": unit["armour"],
        "radius": unit["radius"],
        "speed": unit["speed"] / TICKS_PER_SECOND,
        "regeneration": unit["hp_regen"] / TICKS_PER_SECOND,
        "range": unit["range"],
        "range_slack": 0 if name in ("colossus", "spine_crawler") else 1,
        "period": unit.get("cooldown", 0) * TICKS_PER_SECOND,
        "shot_speed": unit.get("projectile_speed", 0) / TICKS_PER_SECOND,
        "damage": [_damage(unit, victim) for victim in UNITS.values()],
        "scan_range": max(unit["range"], _LEAST_SCAN_RANGE) + unit["radius"],
        "sight": unit["game_sight"],
        # SMACv2 gives the colossus the range that it has in later versions of the game.
        "mask_range": 7 if name == "colossus" else unit["range"],
        "cooldown_scale": unit.get("max_cooldown_normaliser", 15),
        "weapon": WEAPONS[_WEAPONS.get(name, "direct")],
        "windup": round(unit.get("windup", 0) * TICKS_PER_SECOND),
        "second_hit": round(unit.get("second_hit_delay", 0) * TICKS_PER_SECOND),
        "layer": LAYERS[_LAYERS.get(name, "ground")],
        "biological": "biological" in unit["attributes"],
        "planes": sum(_PLANES[plane] for plane in unit["planes"]),
        "target_planes": sum(_PLANES[plane] for plane in unit["targets"]),
        "type_bit": [bits.index(name) if name in bits else 0 for bits in scenario.type_bits],
    }


def state_columns(scenario: Scenario) -> tuple[list[str], list[str]]:
    """Name the columns of an ally's row of the state, and of an enemy's, as SMAC does."""
    bits = [f"type_{bit}" for bit in range(len(scenario.type_bits[0]))]
    ally_shield, enemy_shield = (["shield"] * _has_shields(scenario, side) for side in (0, 1))
    return (
        ["health", "energy/cooldown", "rel_x", "rel_y", *ally_shield, *bits],
        ["health", "rel_x", "rel_y", *enemy_shield, *bits],
    )


def _has_shields(scenario: Scenario, side: int) -> bool:
    return any(UNITS[name]["shield"] for name in scenario.types(side))


def _view(scenario: Scenario, settings: Mapping[str, Any], actions: int) -> dict[str, Any]:
    allies, enemies = map(len, scenario.sides)
    bits = len(scenario.type_bits[0])
    shields = [_has_shields(scenario, side) for side in (0, 1)]
    own_health = settings["obs_own_health"]
    other_width = [4 + settings["obs_all_health"] * (1 + shield) + bits for shield in shields]
    other_width[0] += settings["obs_last_action"] * actions
    move_width = 4 + 8 * settings["obs_pathing_grid"] + 9 * settings["obs_terrain_height"]
    own_width = own_health * (1 + shields[0]) + 2 * settings["obs_own_pos"] + bits
    # SMAC puts a zero before the timestep, and SMACv2 does not.
    timestep = settings["obs_timestep_number"] * (1 if scenario.lottery else 2)
    others = (allies - 1) * other_width[0] + enemies * other_width[1]
    obs_size = move_width + others + own_width + timestep
    ally_width, enemy_width = map(len, state_columns(scenario))
    state_size = allies * ally_width + enemies * enemy_width
    state_size += (
        settings["state_last_action"] * allies * actions + settings["state_timestep_number"]
    )
    return {
        "all_health": settings["obs_all_health"],
        "own_health": own_health,
        "own_position": settings["obs_own_pos"],
        "last_action": settings["obs_last_action"],
        "pathing": settings["obs_pathing_grid"],
        "height": settings["obs_terrain_height"],
        "ally_types": bits > 0 and (scenario.lottery is None or scenario.lottery.observe_types),
        "timestep": timestep,
        "state_is_obs": settings["obs_instead_of_state"],
        "state_last_action": settings["state_last_action"],
        "state_timestep": settings["state_timestep_number"],
        "type_bits": bits,
        "shields": shields,
        "other_width": other_width,
        "move_width": move_width,
        "obs_size": obs_size,
        "state_size": allies * obs_size if settings["obs_instead_of_state"] else state_size,
    }


def _lottery(lottery: Lottery | None) -> dict[str, Any]:
    lottery = lottery or Lottery({}, [], True, None)
    names = [name for name, weight in lottery.weights.items() if weight]
    spare = [0] * (len(TYPES) - len(names))
    return {
        "count": len(names),
        "kind": [TYPES.index(name) for name in names] + spare,
        "needs_company": [name in lottery.need_company for name in names] + spare,
        "cumulative": [*accumulate(lottery.weights[name] for name in names), *spare],
        "reflect_chance": -1 if lottery.reflect_chance is None else lottery.reflect_chance,
    }
