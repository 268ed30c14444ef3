"""The settings of `battle`. Where SMAC has a keyword, the name and default are its own."""

from __future__ import annotations

from functools import partial

from marlcore.compiled.settings import Setting
from marlcore.games.battle.catalog import TERRAINS

#: A setting that changes no shape is a reset option too.
_per_episode = partial(Setting, per_episode=True)


def _reward(default: float, help: str, low: float = -1e9) -> Setting:
    return _per_episode(float(default), help, low=low, high=1e9)


SETTINGS = {
    "map_name": Setting(None, "one of SMAC's 23 maps or SMACv2's 3; by default 8m", kind=str),
    "lineup": Setting(None, 'custom teams: {"allies": {type: count}, "enemies": ...}', kind=object),
    "terrain": Setting(None, "replaces the map's own ground", choices=tuple(TERRAINS)),
    "n_units": Setting(None, "allies on a 10gen map; by default 5", kind=int),
    "n_enemies": Setting(None, "enemies on a 10gen map; by default n_units", kind=int),
    "capability_config": Setting(None, "SMACv2's generators of teams and starts", kind=object),
    "allies_present": _per_episode(None, "allies that take part; by default all", kind=int, low=1),
    "enemies_present": _per_episode(
        None, "enemies that take part; by default all", kind=int, low=1
    ),
    "use_unit_ranges": _per_episode(
        None, "sight and attack masks differ by type", kind=bool, changes_view=True
    ),
    "min_attack_range": _per_episode(
        2.0, "the least attack mask, with unit ranges", low=0, high=64
    ),
    "step_mul": _per_episode(8, "ticks in a step; 16 make a game second", low=1, high=1024),
    "move_amount": _per_episode(2.0, "how far away a move's goal lies", low=0.1, high=32),
    "max_distance_x": _per_episode(28.0, "divides x in the state", low=1, high=1e6),
    "max_distance_y": _per_episode(28.0, "divides y in the state", low=1, high=1e6),
    "continuing_episode": Setting(False, "adds episode_limit to the info"),
    "heuristic_ai": _per_episode(False, "SMAC's heuristic plays instead of the actions given"),
    "heuristic_rest": _per_episode(False, "the heuristic walks toward targets that are masked"),
    "obs_all_health": Setting(True, "agents see everyone's health and shield", changes_view=True),
    "obs_own_health": Setting(
        True, "agents see their own; implied by obs_all_health", changes_view=True
    ),
    "obs_own_pos": Setting(None, "agents see their own position", kind=bool, changes_view=True),
    "obs_last_action": Setting(False, "agents see their allies' last actions", changes_view=True),
    "obs_pathing_grid": Setting(
        False, "agents see which of 8 nearby cells are walkable", changes_view=True
    ),
    "obs_terrain_height": Setting(False, "agents see 9 nearby heights", changes_view=True),
    "obs_timestep_number": Setting(False, "agents see steps / limit", changes_view=True),
    "obs_instead_of_state": Setting(False, "the state is all observations, concatenated"),
    "state_last_action": Setting(True, "the state holds the last actions"),
    "state_timestep_number": Setting(False, "the state holds steps / limit"),
    "reward_sparse": _per_episode(False, "only +1 for a win and -1 for a loss"),
    "reward_only_positive": _per_episode(True, "allied losses cost nothing"),
    "reward_death_value": _reward(10, "for each kill", low=0),
    "reward_win": _reward(200, "for a win", low=0),
    "reward_defeat": _reward(0, "for a loss"),
    "reward_negative_scale": _reward(0.5, "the weight of allied losses"),
    "reward_scale": _per_episode(
        True, "scale rewards so that a perfect win earns reward_scale_rate"
    ),
    "reward_scale_rate": _reward(20, "the return of a perfect win", low=1e-9),
}
