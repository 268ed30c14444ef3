"""`spread`: mpe2's simple_spread_v4."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from marlcore._ext.games.particles.core import MAX_AGENTS, RADII, SpreadCore
from marlcore.compiled.settings import Setting
from marlcore.games.canvas import BLUE, GREEN, RED, YELLOW
from marlcore.games.particles import common
from marlcore.layout.spec import Spec


class Spread(SpreadCore):
    """Cover every landmark without colliding, as in mpe2's simple_spread_v4."""

    settings: ClassVar[Mapping[str, Setting]] = {
        "N": Setting(3, "agents, and landmarks", low=1, high=MAX_AGENTS),
        "local_ratio": Setting(0.5, "the weight of collisions against coverage", low=0, high=1),
        **common.EPISODE_SETTINGS,
    }

    def setup(self, N: int, local_ratio: float, max_cycles: int, continuous_actions: bool) -> Spec:
        self._configure(N, local_ratio, continuous_actions)
        widths = {f"agent_{index}": 6 * N for index in range(N)}
        return common.particle_spec(widths, max_cycles, continuous_actions, "stacked")

    def parse_attribute(self, name: str, value: Any) -> Mapping[str, Any]:
        return common.parse_placement(self.memory, name, value)

    def draw(self, env: int) -> np.ndarray:
        positions, landmarks = self.memory["positions"][env], self.memory["landmarks"][env]
        radius = RADII["spreader"]
        canvas = common.draw_field(positions)
        colliding = (common.distances(positions, positions) < 2 * radius).sum(1) > 1
        velocities = self.memory["velocities"][env]
        common.draw_agents(canvas, positions, velocities, radius, BLUE, colliding, RED)
        covered = common.distances(landmarks, positions).min(1) < radius
        for landmark, is_covered in zip(landmarks, covered, strict=True):
            canvas.disc(landmark, 0.05, GREEN if is_covered else YELLOW)
        return canvas.image
