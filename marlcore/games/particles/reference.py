"""`reference`: mpe2's simple_reference_v3."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from marlcore._ext.games.particles.core import ReferenceCore
from marlcore.compiled.settings import Setting
from marlcore.games.particles import scripts
from marlcore.games.particles.common import (
    COMMON_SETTINGS,
    ParticleGame,
    Role,
    numbered,
)
from marlcore.games.particles.drawing import LANDMARK_COLORS, Picture


class Reference(ReferenceCore, ParticleGame):
    """Two agents each know where the other must go, as in mpe2's simple_reference_v3."""

    scenario, _layout = "reference", "stacked"
    settings: ClassVar[Mapping[str, Setting]] = {
        "local_ratio": Setting(
            0.5,
            "the weight of an agent's own reward against the mean",
            low=0,
            high=1,
            per_episode=True,
        ),
        **COMMON_SETTINGS,
    }

    def _prepare(self, local_ratio: float) -> dict[str, Role]:
        self._configure()
        return numbered("agent", 2, Role(21, words=10))

    def _plan(self, world: Mapping[str, np.ndarray], plan: scripts.Plan) -> None:
        plan.words[:] = world["goals"]
        targets = scripts.named_landmarks(world["landmarks"], world["messages"][:, ::-1])
        plan.shifts[:] = targets - scripts.resting_points(world)

    def _draw(self, world: Mapping[str, np.ndarray], picture: Picture) -> None:
        for agent, goal in enumerate(world["goals"][::-1]):
            picture.goal(world["landmarks"][goal], seeker=agent)
            picture.agents(slice(agent, agent + 1), 0.07, LANDMARK_COLORS[goal])
            picture.message(world["positions"][agent], world["messages"][agent])
        picture.colored_landmarks(world["landmarks"], LANDMARK_COLORS)
