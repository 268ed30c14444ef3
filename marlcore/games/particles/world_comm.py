"""`world_comm`: mpe2's simple_world_comm_v3."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from marlcore._ext.games.particles.core import MAX_AGENTS, MAX_FORESTS, RADII, WorldCommCore
from marlcore.compiled.settings import Setting
from marlcore.games.canvas import CYAN, GREEN, GRID
from marlcore.games.particles import scripts
from marlcore.games.particles.common import (
    COMMON_SETTINGS,
    SIGHT_SETTINGS,
    ParticleGame,
    Role,
    numbered,
)
from marlcore.games.particles.drawing import Picture


class WorldComm(WorldCommCore, ParticleGame):
    """Tag with food, forests and a leader who speaks, as in mpe2's simple_world_comm_v3."""

    scenario, _report_shape = "world_comm", ()
    settings: ClassVar[Mapping[str, Setting]] = {
        "num_good": Setting(2, "prey, in group 'agent'", low=1, high=MAX_AGENTS // 2),
        "num_adversaries": Setting(4, "hunters, with their leader", low=1, high=MAX_AGENTS // 2),
        "num_obstacles": Setting(1, "fixed discs that block the way", low=0, high=512),
        "num_food": Setting(2, "places that pay the prey", low=1, high=256),
        "num_forests": Setting(2, "discs that hide whoever is in them", low=0, high=MAX_FORESTS),
        **COMMON_SETTINGS,
        **SIGHT_SETTINGS,
    }

    def _prepare(
        self,
        num_good: int,
        num_adversaries: int,
        num_obstacles: int,
        num_food: int,
        num_forests: int,
    ) -> dict[str, Role]:
        self._configure(num_adversaries, num_good, num_obstacles, num_food, num_forests)
        self._hunters, sight = num_adversaries, self._sight
        self._kinds = np.repeat(
            ["landmark", "food", "forest"], [num_obstacles, num_food, num_forests]
        )
        others, landmarks = sight.slots(num_adversaries + num_good - 1, len(self._kinds))

        def width(other_prey: int) -> int:
            """What is listed nearest first needs three more values to tell what it is."""
            of_landmarks = landmarks * (5 if sight.nearest_first(sight.landmarks) else 2)
            of_others = (
                7 * others if sight.nearest_first(sight.agents) else 2 * (others + other_prey)
            )
            return 4 + of_landmarks + of_others + num_forests

        return {
            "leadadversary_0": Role(width(num_good) + 4, words=4),
            **numbered("adversary", num_adversaries - 1, Role(width(num_good) + 4)),
            **numbered("agent", num_good, Role(width(num_good - 1))),
        }

    def _landmark_kinds(self) -> list[str]:
        return self._kinds.tolist()

    def check_episode_settings(self, values: Mapping[str, Any]) -> None:
        for limit in (self._sight.agents, self._sight.landmarks):
            self._sight.require_same_listing(limit, values["radius"])

    def _plan(self, world: Mapping[str, np.ndarray], plan: scripts.Plan) -> None:
        """The leader names the quarter of the field that the first prey is in."""
        scripts.plan_chase(world, plan, self._hunters, world["landmarks"][:, self._kinds == "food"])
        plan.words[:, 0] = (world["positions"][:, self._hunters] > 0) @ [1, 2]

    def _draw(self, world: Mapping[str, np.ndarray], picture: Picture) -> None:
        landmarks, leader = world["landmarks"], world["positions"][0]
        picture.discs(landmarks[self._kinds == "forest"], RADII["forest"], GREEN, 0.18)
        picture.discs(landmarks[self._kinds == "landmark"], RADII["obstacle"], GRID)
        picture.discs(landmarks[self._kinds == "food"], RADII["food"], CYAN)
        picture.chase(self._hunters, RADII["forager"])
        picture.message(leader, world["messages"][0])
