"""The sizes and names of the parts of `battle`'s observation and state, as SMAC reports them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_MOVES = [f"move_action_{way}" for way in ("north", "south", "east", "west")]
_PLACE = ["distance_{}", "relative_x_{}", "relative_y_{}"]


class Features:
    """SMAC's attributes and methods that describe the arrays. The names of columns are SMACv2's.

    Args:
        sizes: The result of `battle`'s `get_env_info`.
        n_enemies: How many enemies the map has.
        settings: Every setting of `battle`, with its defaults resolved.
        version: 1 or 2. SMAC and SMACv2 lay out the timestep differently.
    """

    n_actions_move = len(_MOVES)
    n_actions_no_attack = 2 + len(_MOVES)
    n_obs_pathing = 8
    n_obs_height = 9

    def __init__(
        self, sizes: Mapping[str, Any], n_enemies: int, settings: Mapping[str, Any], version: int
    ) -> None:
        self.n_agents: int = sizes["n_agents"]
        self.n_actions: int = sizes["n_actions"]
        self.n_enemies = n_enemies
        self._ally_state: list[str] = sizes["agent_features"]
        self._enemy_state: list[str] = sizes["enemy_features"]
        self.shield_bits_ally = self._ally_state.count("shield")
        self.shield_bits_enemy = self._enemy_state.count("shield")
        self.unit_type_bits = sum(name.startswith("type_") for name in self._ally_state)
        self._settings, self._version = settings, version

    def get_obs_move_feats_size(self) -> int:
        return len(self._move_columns())

    def get_obs_enemy_feats_size(self) -> tuple[int, int]:
        return self.n_enemies, len(self._enemy_columns())

    def get_obs_ally_feats_size(self) -> tuple[int, int]:
        return self.n_agents - 1, len(self._ally_columns())

    def get_obs_own_feats_size(self) -> int:
        return len(self._own_columns())

    def get_cap_size(self) -> int:
        """A unit's type is the only capability that `battle` has."""
        return self.unit_type_bits

    get_obs_ally_capability_size = get_cap_size

    def get_ally_num_attributes(self) -> int:
        return len(self._ally_state)

    def get_enemy_num_attributes(self) -> int:
        return len(self._enemy_state)

    def get_obs_feature_names(self) -> list[str]:
        """Name each column of an observation. Allies are numbered as agent 0 sees them."""
        return [
            *self._move_columns(),
            *_for_units("enemy", range(self.n_enemies), self._enemy_columns()),
            *_for_units("ally", range(1, self.n_agents), self._ally_columns()),
            *(f"own_{column}" for column in self._own_columns()),
            *["timestep"] * self._settings["obs_timestep_number"],
        ]

    def get_state_feature_names(self) -> list[str]:
        """Name each column of the state."""
        allies, enemies = range(self.n_agents), range(self.n_enemies)
        if self._settings["obs_instead_of_state"]:
            return [f"agent_{i}_{name}" for i in allies for name in self.get_obs_feature_names()]
        ally = ["health_{}", "cooldown_{}", *_PLACE[1:], *["shield_{}"] * self.shield_bits_ally]
        enemy = ["health_{}", *_PLACE[1:], *["shield_{}"] * self.shield_bits_enemy]
        return [
            *_for_units("ally", allies, ally + self._type_columns()),
            *_for_units("enemy", enemies, enemy + self._type_columns()),
            *_for_units("ally", allies, self._action_columns("state_last_action")),
            *["timestep"] * self._settings["state_timestep_number"],
        ]

    # In the columns of another unit, {} stands for that unit's index.

    def _move_columns(self) -> list[str]:
        pathing = self.n_obs_pathing * self._settings["obs_pathing_grid"]
        heights = self.n_obs_height * self._settings["obs_terrain_height"]
        return [
            *_MOVES,
            *(f"pathing_grid_{i}" for i in range(pathing)),
            *(f"terrain_height_{i}" for i in range(heights)),
        ]

    def _enemy_columns(self) -> list[str]:
        return ["shootable_{}", *self._seen_columns(self.shield_bits_enemy)]

    def _ally_columns(self) -> list[str]:
        seen = self._seen_columns(self.shield_bits_ally)
        return ["visible_{}", *seen, *self._action_columns("obs_last_action")]

    def _seen_columns(self, shield_bits: int) -> list[str]:
        health = ["health_{}", *["shield_{}"] * shield_bits] * self._settings["obs_all_health"]
        return [*_PLACE, *health, *self._type_columns()]

    def _type_columns(self) -> list[str]:
        return [f"unit_type_{{}}_bit_{bit}" for bit in range(self.unit_type_bits)]

    def _action_columns(self, switch: str) -> list[str]:
        count = self.n_actions * self._settings[switch]
        return [f"last_action_{{}}_action_{action}" for action in range(count)]

    def _own_columns(self) -> list[str]:
        settings = self._settings
        return [
            *["health", *["shield"] * self.shield_bits_ally] * settings["obs_own_health"],
            *["pos_x", "pos_y"] * settings["obs_own_pos"],
            *(f"unit_type_bit_{bit}" for bit in range(self.unit_type_bits)),
            # SMAC reserves a column here for the timestep, leaves it zero, and appends another.
            *["padding"] * (settings["obs_timestep_number"] and self._version == 1),
        ]


def _for_units(side: str, units: range, columns: list[str]) -> list[str]:
    return [f"{side}_{column.format(unit)}" for unit in units for column in columns]
