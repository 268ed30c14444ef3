"""The settings and spaces of `foraging`, and the checks on what users put into it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete

from marlcore._ext.games.foraging.core import PIECE_LIMIT, ForagingCore
from marlcore.compiled.settings import Setting
from marlcore.games.declared import DeclaredGame
from marlcore.games.fields import require_list
from marlcore.games.foraging import ids
from marlcore.games.foraging.drawing import draw_field
from marlcore.games.keys import in_order
from marlcore.games.memory import Field, Range, Records, Table
from marlcore.layout.spec import Spec
from marlcore.validation import require_count

EPISODE_STEPS = 50
MAX_SIDE, MAX_LEVEL = 256, 1000
ABSENT = (-1, -1, 0)


class Foraging(ForagingCore, DeclaredGame):
    """Level-Based Foraging: players load a food together if their levels add up to its own."""

    keyboard = in_order(x="wait", up="north", down="south", left="west", right="east", space="load")
    settings: ClassVar[Mapping[str, Setting]] = {
        "field_size": Setting((8, 8), "rows and columns, or one number for both", kind=object),
        "players": Setting(2, "how many forage", low=1, high=PIECE_LIMIT),
        "max_num_food": Setting(2, "foods at the start, if they fit", low=1, high=PIECE_LIMIT),
        "min_player_level": Setting(1, "one level, or a list with one for each", kind=object),
        "max_player_level": Setting(2, "likewise", kind=object),
        "min_food_level": Setting(1, "likewise", kind=object),
        "max_food_level": Setting(None, "by default the weakest three players' sum", kind=object),
        "sight": Setting(
            None,
            "cells each way; by default all",
            kind=int,
            low=0,
            high=MAX_SIDE,
            per_episode=True,
            changes_view=True,
        ),
        "force_coop": Setting(False, "every food has its highest level", per_episode=True),
        "normalize_reward": Setting(True, "all foods together pay 1", per_episode=True),
        "penalty": Setting(0.0, "the cost of a failed load", low=-1e6, high=1e6, per_episode=True),
        "grid_observation": Setting(False, "three planes, in place of a list", changes_view=True),
        "observe_agent_levels": Setting(
            True, "whether players' levels are observed", changes_view=True
        ),
        "starts": Setting("v3", "whose starts: the ids' version", choices=("v1", "v2", "v3")),
    }
    settings_of_id = staticmethod(ids.settings_of_id)

    def setup(self, **settings: Any) -> Spec:
        self._size = rows, cols = _field_size(settings["field_size"])
        players, self._slots = settings["players"], settings["max_num_food"]
        margin = settings["starts"] == "v1"
        if players > (room := (rows - margin) * (cols - margin)):
            raise ValueError(
                f"{players} players do not fit: this field has {room} cells to start in"
            )
        self._player_levels = _level_ranges("player", players, settings)
        self._food_levels = _level_ranges("food", self._slots, settings)
        self._grid, shows_levels = settings["grid_observation"], settings["observe_agent_levels"]
        self._sight = self._reach(settings["sight"])
        self._limit = min(self.max_episode_steps or EPISODE_STEPS, 2**31 - 3)
        self.check_episode_settings(settings)
        top_food = self._food_levels[:, 1].max() or _weakest_crew(self._player_levels[:, 1])
        tops = [top_food] * self._slots + [self._player_levels.max()] * players
        self._highs = np.array([(rows - 1, cols - 1, top) for top in tops])

        cell, limit = {"row": Range(0, rows - 1), "col": Range(0, cols - 1)}, self._limit
        fields: dict[str, Field | Table] = {
            "pieces": Table(
                np.int16,
                foods=Records(self._slots, cell | {"level": Range(1, top_food)}, ABSENT),
                players=Records(players, cell | {"level": Range(1, tops[-1])}),
            ),
            "food_spawned": Field(np.int32, (), 0, 2**31 - 1, default=0),
            "clock": Field(
                np.int32, (), 0, limit, default=0, key="episode_steps", reach=(0, limit + 1)
            ),
        }
        self.declare(fields, {"field_size": [rows, cols]}, flag="scene_clock")
        levels = self._player_levels, self._food_levels
        self._configure(rows, cols, *levels, settings["starts"], self._grid, shows_levels, limit)
        return Spec(
            [f"agent_{index}" for index in range(players)],
            self._grid_space(shows_levels) if self._grid else self._list_space(shows_levels),
            Discrete(6),
            state_space=self._list_space(True),
            max_episode_steps=self._limit,
            noop_action=0,
            render_fps=5,
        )

    def _list_space(self, shows_levels: bool) -> Box:
        shown = np.ones(self._highs.shape, bool)
        shown[self._slots :, 2] = shows_levels
        lows = np.broadcast_to(ABSENT, shown.shape)
        return Box(lows[shown].astype(np.float32), self._highs[shown].astype(np.float32))

    def _grid_space(self, shows_levels: bool) -> Box:
        highs = np.ones((3, 2 * self._sight + 1, 2 * self._sight + 1), np.float32)
        highs[0], highs[1] = self._highs[-1, 2] if shows_levels else 1, self._highs[0, 2]
        return Box(np.zeros_like(highs), highs)

    def _reach(self, sight: int | None) -> int:
        return max(self._size) if sight is None else sight

    def identity(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        levels = {"player_levels": self._player_levels, "food_levels": self._food_levels}
        return {
            **{name: value for name, value in settings.items() if not name.endswith("_level")},
            **{name: ranges.tolist() for name, ranges in levels.items()},
            "field_size": list(self._size),
            "sight": self._sight,
        }

    def check_episode_settings(self, values: Mapping[str, Any]) -> None:
        if self._grid and self._reach(values["sight"]) != self._sight:
            raise ValueError(
                f"with grid_observation, sight sets the observation's shape and stays {self._sight}"
            )
        least, weakest = self._food_levels[:, 0].max(), _weakest_crew(self._player_levels[:, 0])
        if not (values["force_coop"] or self._food_levels[:, 1].any()) and least > weakest:
            raise ValueError(
                f"min_food_level is {least}, but the weakest players, who set the default "
                f"max_food_level, may add up to only {weakest}; lower it, or give max_food_level"
            )

    def complete_scene(self, rows: dict[str, np.ndarray], scene: Mapping[str, Any]) -> None:
        foods, cells = rows["pieces"][: len(scene["foods"])], rows["pieces"][:, :2].tolist()
        foods[:] = foods[np.lexsort((foods[:, 1], foods[:, 0]))]  # in reading order
        for row, col, _ in foods.tolist():
            if cells.count([row, col]) > 1:
                raise ValueError(f"the food in row {row}, column {col} shares its cell")
        if "food_spawned" not in scene:
            rows["food_spawned"][...] = foods[:, 2].sum()

    def check_position(self, arrays: Mapping[str, np.ndarray]) -> None:
        spawned, present = arrays["food_spawned"], arrays["pieces"][:, : self._slots, 2].sum(1)
        for env in np.flatnonzero(spawned < present):
            raise ValueError(f"food_spawned must be at least {present[env]}, not {spawned[env]}")

    def scripted_actions(self, start: int, stop: int) -> np.ndarray:
        return self._script(start, stop)

    def draw(self, env: int) -> np.ndarray:
        foods, players = np.split(self.memory["pieces"][env], [self._slots])
        sight = self.episode_settings["sight"][env]
        return draw_field(self._size, foods[foods[:, 2] > 0], players, sight)


def _one_for_each(name: str, value: Any, count: int, low: int, high: int) -> list[int]:
    many = isinstance(value, list | tuple | np.ndarray)
    values = require_list(name, value, count) if many else [value] * count
    return [require_count(name, one, low, high) for one in values]


def _field_size(value: Any) -> tuple[int, int]:
    rows, cols = _one_for_each("field_size", value, 2, 3, MAX_SIDE)
    return rows, cols


def _level_ranges(kind: str, count: int, settings: Mapping[str, Any]) -> np.ndarray:
    """The lowest and highest level of each, int32 `[count, 2]`. A food's default highest is 0."""
    least, most = f"min_{kind}_level", f"max_{kind}_level"
    ranges = np.zeros((count, 2), np.int32)
    ranges[:, 0] = _one_for_each(least, settings[least], count, 1, MAX_LEVEL)
    if kind == "player" or settings[most] is not None:
        ranges[:, 1] = _one_for_each(most, settings[most], count, 1, MAX_LEVEL)
        for low, high in ranges[ranges[:, 0] > ranges[:, 1]]:
            raise ValueError(f"{least} is {low}, which is above {most}, {high}")
    return ranges


def _weakest_crew(levels: np.ndarray) -> int:
    return int(np.sort(levels)[:3].sum())
