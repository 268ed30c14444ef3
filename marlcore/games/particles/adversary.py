"""`adversary`: mpe2's simple_adversary_v3."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from marlcore._ext.games.particles.core import MAX_AGENTS, AdversaryCore
from marlcore.compiled.settings import Setting
from marlcore.games.canvas import BLUE, GREEN, GREY, RED
from marlcore.games.particles import scripts
from marlcore.games.particles.common import (
    COMMON_SETTINGS,
    SIGHT_SETTINGS,
    ParticleGame,
    Role,
    numbered,
)
from marlcore.games.particles.drawing import Picture


class Adversary(AdversaryCore, ParticleGame):
    """Reach the goal without showing the adversary where, as in mpe2's simple_adversary_v3."""

    scenario = "adversary"
    settings: ClassVar[Mapping[str, Setting]] = {
        "N": Setting(2, "good agents, and landmarks", low=1, high=MAX_AGENTS - 1),
        **COMMON_SETTINGS,
        **SIGHT_SETTINGS,
    }

    def _prepare(self, N: int) -> dict[str, Role]:
        self._configure(N)
        self._report_shape = (N + 1,)
        width = 2 * sum(self._sight.slots(N, N))
        return {"adversary_0": Role(width)} | numbered("agent", N, Role(width + 2))

    def _plan(self, world: Mapping[str, np.ndarray], plan: scripts.Plan) -> None:
        """The good agents cover every landmark, so the adversary can only wait between them."""
        resting, landmarks = scripts.resting_points(world), world["landmarks"]
        plan.shifts[:, 0] = landmarks.mean(1) - resting[:, 0]
        plan.shifts[:, 1:] = scripts.share_out(resting[:, 1:], landmarks) - resting[:, 1:]

    def _draw(self, world: Mapping[str, np.ndarray], picture: Picture) -> None:
        picture.agents(slice(1), 0.15, RED)
        picture.agents(slice(1, None), 0.15, BLUE)
        picture.discs(world["landmarks"], 0.08, GREY)
        picture.discs(world["landmarks"][world["goals"]], 0.08, GREEN)
        picture.goal(world["landmarks"][world["goals"][0]])
