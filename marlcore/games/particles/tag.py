"""`tag`: mpe2's simple_tag_v4."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from marlcore._ext.games.particles.core import MAX_AGENTS, RADII, TagCore
from marlcore.compiled.settings import Setting
from marlcore.games.canvas import GRID
from marlcore.games.memory import Field
from marlcore.games.particles import scripts
from marlcore.games.particles.common import (
    COMMON_SETTINGS,
    SIGHT_SETTINGS,
    Role,
    numbered,
)
from marlcore.games.particles.curriculum import CURRICULUM_SETTINGS, CurriculumGame
from marlcore.games.particles.drawing import Picture


class Tag(TagCore, CurriculumGame):
    """Slow hunters chase faster prey among obstacles, as in mpe2's simple_tag_v4."""

    scenario, _report_shape = "tag", ()
    version, _last_stage = 2, 2
    settings: ClassVar[Mapping[str, Setting]] = {
        "num_good": Setting(1, "prey, in group 'agent'", low=0, high=MAX_AGENTS // 2),
        "num_adversaries": Setting(3, "hunters, in group 'adversary'", low=0, high=MAX_AGENTS // 2),
        "num_obstacles": Setting(2, "fixed discs that block the way", low=0, high=1024),
        **COMMON_SETTINGS,
        **SIGHT_SETTINGS,
        **CURRICULUM_SETTINGS,
    }

    def _prepare(self, num_good: int, num_adversaries: int, num_obstacles: int) -> dict[str, Role]:
        if not num_good and not num_adversaries:
            raise ValueError("num_good and num_adversaries are both 0, which leaves no agent")
        self._configure(num_adversaries, num_good, num_obstacles)
        self._hunters, sight = num_adversaries, self._sight
        others, landmarks = sight.slots(num_adversaries + num_good - 1, num_obstacles)

        def role(other_prey: int) -> Role:
            velocities = others if sight.nearest_first(sight.agents) else other_prey
            return Role(4 + 2 * (landmarks + others + velocities))

        hunters = numbered("adversary", num_adversaries, role(num_good))
        return hunters | numbered("agent", num_good, role(num_good - 1))

    def _stage_fields(self) -> dict[str, Field]:
        """The prey keep the pace that they had at the reset."""
        pace = Field(np.float64, (), 0, 1, in_scene=False)
        return super()._stage_fields() | {"prey_pace": pace}

    def check_episode_settings(self, values: Mapping[str, Any]) -> None:
        self._sight.require_same_listing(self._sight.agents, values["radius"])

    def _plan(self, world: Mapping[str, np.ndarray], plan: scripts.Plan) -> None:
        scripts.plan_chase(world, plan, self._hunters)

    def _draw(self, world: Mapping[str, np.ndarray], picture: Picture) -> None:
        picture.discs(world["landmarks"], RADII["obstacle"], GRID)
        picture.chase(self._hunters, RADII["prey"])
