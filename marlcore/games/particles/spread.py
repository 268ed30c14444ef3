"""`spread`: mpe2's simple_spread_v4."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from marlcore._ext.games.particles.core import MAX_AGENTS, RADII, SpreadCore
from marlcore.compiled.settings import Setting
from marlcore.games.canvas import BLUE, GREEN, RED, YELLOW
from marlcore.games.particles import scripts
from marlcore.games.particles.common import (
    COMMON_SETTINGS,
    SIGHT_SETTINGS,
    Role,
    numbered,
)
from marlcore.games.particles.curriculum import CURRICULUM_SETTINGS, CurriculumGame
from marlcore.games.particles.drawing import Picture


class Spread(SpreadCore, CurriculumGame):
    """Cover every landmark without colliding, as in mpe2's simple_spread_v4."""

    scenario, _layout, _report_shape = "spread", "stacked", (4,)
    version, _last_stage = 2, 1
    settings: ClassVar[Mapping[str, Setting]] = {
        "N": Setting(3, "agents, and landmarks", low=1, high=MAX_AGENTS),
        "local_ratio": Setting(
            0.5, "the weight of collisions against coverage", low=0, high=1, per_episode=True
        ),
        **COMMON_SETTINGS,
        **SIGHT_SETTINGS,
        **CURRICULUM_SETTINGS,
    }

    def _prepare(self, N: int, local_ratio: float) -> dict[str, Role]:
        self._configure(N)
        others, landmarks = self._sight.slots(N - 1, N)
        return numbered("agent", N, Role(4 + 2 * landmarks + 4 * others))

    def _plan(self, world: Mapping[str, np.ndarray], plan: scripts.Plan) -> None:
        resting = scripts.resting_points(world)
        plan.shifts[:] = scripts.share_out(resting, world["landmarks"]) - resting

    def _draw(self, world: Mapping[str, np.ndarray], picture: Picture) -> None:
        positions, landmarks, radius = world["positions"], world["landmarks"], RADII["spreader"]
        colliding = (scripts.distances(positions, positions) < 2 * radius).sum(1) > 1
        picture.agents(slice(None), radius, BLUE, colliding, RED)
        covered = scripts.distances(landmarks, positions).min(1) < radius
        picture.discs(landmarks[~covered], 0.05, YELLOW)
        picture.discs(landmarks[covered], 0.05, GREEN)
