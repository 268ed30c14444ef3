"""`simple`: mpe2's simple_v3."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from marlcore._ext.games.particles.core import SimpleCore
from marlcore.compiled.settings import Setting
from marlcore.games.canvas import BLUE, RED
from marlcore.games.particles import scripts
from marlcore.games.particles.common import (
    COMMON_SETTINGS,
    ParticleGame,
    Role,
)
from marlcore.games.particles.drawing import Picture


class Simple(SimpleCore, ParticleGame):
    """One agent goes to one landmark, as in mpe2's simple_v3."""

    scenario, _layout = "simple", "stacked"
    settings: ClassVar[Mapping[str, Setting]] = COMMON_SETTINGS

    def _prepare(self) -> dict[str, Role]:
        self._configure()
        return {"agent_0": Role(4)}

    def _plan(self, world: Mapping[str, np.ndarray], plan: scripts.Plan) -> None:
        plan.shifts[:] = world["landmarks"] - scripts.resting_points(world)

    def _draw(self, world: Mapping[str, np.ndarray], picture: Picture) -> None:
        picture.goal(world["landmarks"][0], seeker=0)
        picture.discs(world["landmarks"], 0.05, RED)
        picture.agents(slice(1), 0.05, BLUE)
