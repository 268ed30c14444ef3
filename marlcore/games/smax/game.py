"""The spaces, memory and scenes of `smax`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from marlcore._ext.games.smax.core import CONE_SLOTS, MOVES, OWN_WIDTH, SEEN_WIDTH, SmaxCore
from marlcore.games.declared import DeclaredGame
from marlcore.games.keys import Keys, in_order, mark_seat, numbered
from marlcore.games.memory import Choice, Field, Range, Records, Table
from marlcore.games.smax.aiming import as_continuous
from marlcore.games.smax.drawing import draw_field, view_of
from marlcore.games.smax.keywords import SETTINGS, TRAITS, resolve
from marlcore.layout.spec import Spec, first_layout_that_fits
from marlcore.validation import require_count

#: The columns of the array "units", as a Unit in smax.h orders them.
COLUMNS = (
    "type", "x", "y", "health", "cooldown", "move_x", "move_y", "target", "goal_x", "goal_y",
)  # fmt: skip
STOP = {"discrete": MOVES - 1, "continuous": np.array([1, 1, 0, 0], np.float32)}
#: No place, move or cooldown that the settings' limits allow is larger than this.
_FAR = 1e13


class Smax(SmaxCore, DeclaredGame):
    """Two small armies fight on an open field, exactly as in JaxMARL's SMAX."""

    settings = SETTINGS

    def setup(self, **given: Any) -> Spec:
        self._settings = settings = resolve(given)
        self._allies, enemies = settings["num_allies"], settings["num_enemies"]
        self._full_health = np.array(settings["unit_type_health"], np.float32)
        limit = self.max_episode_steps or settings["max_steps"] + 1
        limit = require_count("max_episode_steps", limit, high=2**31 - 2)
        units = Table(
            np.float32,
            allies=Records(self._allies, self._columns(enemies)),
            enemies=Records(enemies, self._columns(self._allies)),
        )
        clock = Field(np.int32, (), 0, limit, default=0, key="episode_steps")
        self.declare({"units": units, "clock": clock})
        types = np.stack([settings[name] for name in TRAITS], axis=1, dtype=np.float32)
        self._configure(settings, types, np.array(settings["unit_types"], np.uint8), limit)

        agents = [f"ally_{i}" for i in range(self._allies)]
        actions = [self._action_space(enemies)] * self._allies
        if settings["enemy"] == "agents":
            agents += [f"enemy_{i}" for i in range(enemies)]
            actions += [self._action_space(self._allies)] * enemies
        self._agents, count = len(agents), self._allies + enemies
        listed = CONE_SLOTS if settings["observation_type"] == "conic" else count - 1
        own_width = OWN_WIDTH + len(types)
        spec = Spec(
            agents,
            Box(-np.inf, np.inf, (listed * (SEEN_WIDTH + len(types)) + own_width,)),
            actions,
            state_space=Box(-np.inf, np.inf, (count * (own_width + 2),)),
            masks=settings["action_type"] == "discrete",
            info={
                "battle_won": (np.bool_, ()),
                "dead_allies": (np.int64, ()),
                "dead_enemies": (np.int64, ()),
            },
            max_episode_steps=limit,
            noop_action=STOP[settings["action_type"]],
            render_fps=8,
        )
        return first_layout_that_fits(spec)

    def _action_space(self, foes: int) -> Space:
        is_discrete = self._settings["action_type"] == "discrete"
        return Discrete(MOVES + foes) if is_discrete else Box(0, 1, (4,))

    def _columns(self, foes: int) -> dict[str, Range | Choice]:
        """The defaults of health and the goal only stand in until `complete_scene`."""
        columns: dict[str, Range | Choice] = {
            "type": Choice(tuple(self._settings["unit_type_names"])),
            "x": Range(-_FAR, _FAR),
            "y": Range(-_FAR, _FAR),
            "health": Range(0, float(self._full_health.max()), 0),
            "target": Range(-1, foes - 1, -1),
        }
        return {name: columns.get(name, Range(-_FAR, _FAR, 0)) for name in COLUMNS}

    def identity(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return self._settings

    def complete_scene(self, rows: dict[str, np.ndarray], scene: Mapping[str, Any]) -> None:
        units = _by_column(rows["units"])
        width, height = self._settings["map_width"], self._settings["map_height"]
        defaults = {
            "health": self._full_health[units["type"].astype(int)],
            "goal_x": width - units["x"],
            "goal_y": height - units["y"],
        }
        for name, values in defaults.items():
            lacks = [name not in unit for unit in (*scene["allies"], *scene["enemies"])]
            units[name][lacks] = values[lacks]

    def check_position(self, arrays: Mapping[str, np.ndarray]) -> None:
        units, settings = _by_column(arrays["units"]), self._settings
        # A start's scatter, and then a push from every other unit, can carry one over the edge.
        margin = 3 + len(settings["unit_types"]) * max(settings["unit_type_radiuses"])
        half_width, half_height = settings["map_width"] / 2, settings["map_height"] / 2
        faults = {
            "has a type or a target that is no whole number": (units["type"] % 1 != 0)
            | (units["target"] % 1 != 0),
            "has more than its type's full health": units["health"]
            > self._full_health[units["type"].astype(int)],
            "is far off the field": (abs(units["x"] - half_width) > half_width + margin)
            | (abs(units["y"] - half_height) > half_height + margin),
        }
        for fault, found in faults.items():
            if found.any():
                unit = np.argwhere(found)[0, 1]
                is_ally = unit < self._allies
                name = f"allies[{unit}]" if is_ally else f"enemies[{unit - self._allies}]"
                raise ValueError(f"{name} {fault}")

    def scripted_actions(self, start: int, stop: int) -> Any:
        """Play every agent by the script that the enemy follows."""
        actions = np.empty((stop - start, self._agents), np.int64)
        self._script(start, actions)
        if self._settings["action_type"] == "continuous":
            return as_continuous(
                actions, _by_column(self.memory["units"][start:stop]), self._settings
            )
        return actions

    def keyboard_for(self, env: int, slot: int) -> Keys:
        moves = in_order(up="north", right="east", down="south", left="west", x="stop")
        return moves | numbered("attack", len(self._foes_of(slot)), MOVES)

    def draw_for(self, env: int, slot: int) -> np.ndarray:
        """With a ring round that unit, and a number by each of its foes."""
        units = _by_column(self.memory["units"][env])
        return mark_seat(view_of(self._settings, self.draw(env)), units, slot, self._foes_of(slot))

    def _foes_of(self, slot: int) -> range:
        """The units, in the order of that one's attacks."""
        allies = self._allies
        enemies = range(allies, allies + self._settings["num_enemies"])
        return enemies if slot < allies else range(allies)[::-1]

    def draw(self, env: int) -> np.ndarray:
        return draw_field(self._settings, _by_column(self.memory["units"][env]))


def _by_column(units: np.ndarray) -> dict[str, np.ndarray]:
    """Views `[..., unit]` of an array `[..., unit, column]`."""
    return dict(zip(COLUMNS, np.moveaxis(units, -1, 0), strict=True))
