"""The settings of `warehouse`, and the checks on what users put into it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from enum import Enum
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from marlcore._ext.games.warehouse.core import (
    OBSERVATION_TYPES,
    REWARD_TYPES,
    ROBOT_LIMIT,
    WarehouseCore,
)
from marlcore.compiled.settings import Setting
from marlcore.games.declared import DeclaredGame
from marlcore.games.fields import require_list
from marlcore.games.keys import in_order
from marlcore.games.memory import Field
from marlcore.games.warehouse import ids, plans, views
from marlcore.games.warehouse.drawing import draw_warehouse
from marlcore.games.warehouse.scenes import describe_scene, parse_scene
from marlcore.layout.spec import Spec
from marlcore.validation import require_choice, require_count

LONGEST = 2**31 - 3  # steps in an episode that has no limit
_BLOCKS = ("shelf_rows", "shelf_columns", "column_height")
_LAYERS = ("shelves", "requests", "agents", "goals", "accessible")


class Warehouse(WarehouseCore, DeclaredGame):
    """The multi-robot warehouse: robots carry requested shelves to a goal, and put them back."""

    keyboard = in_order(
        x="wait", up="forward", left="turn left", right="turn right", space="lift or drop"
    )
    settings: ClassVar[Mapping[str, Setting]] = {
        "n_agents": Setting(2, "robots", low=1, high=ROBOT_LIMIT),
        "shelf_rows": Setting(1, "blocks of shelves from top to bottom", low=1, high=28),
        "shelf_columns": Setting(3, "blocks from left to right; odd", low=1, high=83),
        "column_height": Setting(8, "shelves down each side of a block", low=1, high=252),
        "floor_plan": Setting(None, "rware's layout: lines of 'x', '.' and 'g'", kind=str),
        "request_queue_size": Setting(
            None, "open requests; by default n_agents", kind=int, low=0, per_episode=True
        ),
        "reward_type": Setting("individual", ", ".join(REWARD_TYPES), kind=object),
        "max_steps": Setting(500, "the time limit, or None", kind=object),
        "max_inactivity_steps": Setting(
            None, "ends an episode that has no delivery", kind=int, low=0, per_episode=True
        ),
        "sensor_range": Setting(1, "cells seen each way", low=0, high=10, changes_view=True),
        "msg_bits": Setting(0, "bits that a robot shows to those that see it", low=0, high=64),
        "normalised_coordinates": Setting(False, "x and y run from 0 to 1", changes_view=True),
        "observation_type": Setting(
            "flattened", ", ".join(OBSERVATION_TYPES), kind=object, changes_view=True
        ),
        "image_observation_layers": Setting(
            _LAYERS, ", ".join(views.LAYERS), kind=object, changes_view=True
        ),
        "image_observation_directional": Setting(
            True, "an image turns with its robot", changes_view=True
        ),
    }
    layout_setting = "floor_plan"
    settings_of_id = staticmethod(ids.settings_of_id)

    def setup(self, **given: Any) -> Spec:
        self._settings = settings = _in_plain_words(given)
        robots, bits = settings["n_agents"], settings["msg_bits"]
        if settings["floor_plan"] is not None:
            self._plan = plan = plans.parse_plan(settings["floor_plan"])
        else:
            self._plan = plan = plans.plan_of_blocks(*(settings[name] for name in _BLOCKS))
        if robots > plan.size:
            raise ValueError(f"{robots} robots do not fit on a floor of {plan.size} cells")
        self.check_episode_settings(settings)
        limit = self.max_episode_steps or settings["max_steps"] or None
        self._limit = min(limit or LONGEST, LONGEST)
        tables = plans.floor_tables(plan) | views.view_tables(plan.shape, settings)
        fields = {
            "cells": Field(np.uint8, (plan.size + 1,), 0, 255),  # they index tables of 256 rows
            "robots": Field(np.uint16, (robots, 4), 0, (plan.size - 1, 3, 1, 1)),
            "messages": Field(np.uint8, (robots, bits), 0, 1),
            "counts": Field(np.int32, (3,), 0, (self._limit + 1, self._limit + 1, 2**31 - 1)),
        }
        self.declare(fields, flag="scene_cells")
        self._configure(
            tables,
            robots,
            bits,
            settings["reward_type"],
            settings["observation_type"],
            settings["normalised_coordinates"],
            self._limit,
        )
        return Spec(
            [f"agent_{index}" for index in range(robots)],
            views.observation_space(plan.shape, settings),
            MultiDiscrete([5] + [2] * bits) if bits else Discrete(5),
            state_space=views.state_space(plan.shape, robots),
            info={"deliveries": (np.int32, ())},
            max_episode_steps=limit,
            noop_action=np.zeros(1 + bits, np.int64) if bits else 0,
            render_fps=10,
        )

    def identity(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {
            **{name: value for name, value in self._settings.items() if name not in _BLOCKS},
            "floor_plan": plans.plan_text(self._plan),
            "request_queue_size": self._requests(settings),
            "max_steps": self._limit,
            "max_inactivity_steps": settings["max_inactivity_steps"] or None,
        }

    def _requests(self, values: Mapping[str, Any]) -> int:
        count = values["request_queue_size"]
        return self._settings["n_agents"] if count is None else count

    def check_episode_settings(self, values: Mapping[str, Any]) -> None:
        shelves, requests = (self._plan == "x").sum(), self._requests(values)
        if not shelves:
            raise ValueError(f"this floor has no shelf:\n{plans.plan_text(self._plan)}")
        if requests >= shelves:
            raise ValueError(
                f"request_queue_size is {requests}, but can be at most {shelves - 1}: this floor "
                f"has {shelves} shelves, and one must be left to request after a delivery"
            )

    def parse_scene(self, scene: Any) -> dict[str, np.ndarray]:
        return parse_scene(scene, self._plan, self._settings, self._limit)

    def get_scene(self, env: int) -> dict[str, Any]:
        """The env's position as a scene, which `reset` accepts."""
        return describe_scene(self._plan, {name: rows[env] for name, rows in self.memory.items()})

    def scripted_actions(self, start: int, stop: int) -> np.ndarray:
        moves, bits = self._script(start, stop), self._settings["msg_bits"]
        return np.pad(moves[..., None], [(0, 0), (0, 0), (0, bits)]) if bits else moves

    def draw(self, env: int) -> np.ndarray:
        return draw_warehouse(self._plan, self.memory["cells"][env], self.memory["robots"][env])


def _in_plain_words(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Check the settings that rware gives as enums, and put their names in their place."""

    def word(kind: str, value: Any, known: Collection[str]) -> str:
        name = value.name if isinstance(value, Enum) else value
        return require_choice(kind, name.lower() if isinstance(name, str) else name, known)

    layers = require_list("image_observation_layers", settings["image_observation_layers"])
    require_count("the number of image_observation_layers", len(layers))
    if settings["max_steps"] is not None:
        require_count("max_steps", settings["max_steps"], 0, LONGEST)
    kinds = {"reward_type": REWARD_TYPES, "observation_type": OBSERVATION_TYPES}
    return {
        **settings,
        **{name: word(name, settings[name], known) for name, known in kinds.items()},
        "image_observation_layers": [word("image layer", one, views.LAYERS) for one in layers],
    }
