"""`push`: mpe2's simple_push_v3."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from marlcore._ext.games.particles.core import RADII, PushCore
from marlcore.compiled.settings import Setting
from marlcore.games.canvas import RED
from marlcore.games.particles import scripts
from marlcore.games.particles.common import (
    COMMON_SETTINGS,
    SIGHT_SETTINGS,
    ParticleGame,
    Role,
)
from marlcore.games.particles.drawing import LANDMARK_COLORS, Picture


class Push(PushCore, ParticleGame):
    """An adversary pushes an agent away from its goal, as in mpe2's simple_push_v3."""

    scenario = "push"
    settings: ClassVar[Mapping[str, Setting]] = COMMON_SETTINGS | SIGHT_SETTINGS

    def _prepare(self) -> dict[str, Role]:
        self._configure()
        others, landmarks = self._sight.slots(1, 2)
        return {
            "adversary_0": Role(2 + 2 * landmarks + 2 * others),
            "agent_0": Role(7 + 5 * landmarks + 2 * others),
        }

    def _plan(self, world: Mapping[str, np.ndarray], plan: scripts.Plan) -> None:
        """The adversary goes for the landmark that the agent is nearest to."""
        resting, landmarks = scripts.resting_points(world), world["landmarks"]
        guess, goal = (
            scripts.nearest(resting[:, 1:], landmarks),
            scripts.pick(landmarks, world["goals"]),
        )
        plan.shifts[:] = np.concatenate([guess, goal], axis=1) - resting

    def _draw(self, world: Mapping[str, np.ndarray], picture: Picture) -> None:
        (goal,), colors, radius = world["goals"], LANDMARK_COLORS[1:], RADII["pusher"]
        touching = [np.linalg.norm(np.diff(world["positions"], axis=0)) < 2 * radius]
        picture.goal(world["landmarks"][goal], seeker=1)
        picture.colored_landmarks(world["landmarks"], colors)
        picture.agents(slice(1), radius, RED, touching)
        picture.agents(slice(1, 2), radius, colors[goal], touching)
