"""`tag`: mpe2's simple_tag_v4."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from marlcore._ext.games.particles.core import MAX_AGENTS, RADII, TagCore
from marlcore.compiled.settings import Setting
from marlcore.games.canvas import GREEN, GRID, RED, YELLOW
from marlcore.games.particles import common
from marlcore.layout.spec import Spec


class Tag(TagCore):
    """Slow hunters chase faster prey among obstacles, as in mpe2's simple_tag_v4."""

    settings: ClassVar[Mapping[str, Setting]] = {
        "num_good": Setting(1, "prey, in group 'agent'", low=0, high=MAX_AGENTS // 2),
        "num_adversaries": Setting(3, "hunters, in group 'adversary'", low=0, high=MAX_AGENTS // 2),
        "num_obstacles": Setting(2, "fixed discs that block the way", low=0, high=1024),
        **common.EPISODE_SETTINGS,
    }

    def setup(
        self,
        num_good: int,
        num_adversaries: int,
        num_obstacles: int,
        max_cycles: int,
        continuous_actions: bool,
    ) -> Spec:
        if not num_good and not num_adversaries:
            raise ValueError("num_good and num_adversaries are both 0, which leaves no agent")
        self._configure(num_adversaries, num_good, num_obstacles, continuous_actions)
        self._hunters = num_adversaries
        width = 2 * (1 + num_obstacles + num_adversaries + 2 * num_good)
        widths = {f"adversary_{index}": width for index in range(num_adversaries)}
        # Prey see one velocity fewer: their own is not repeated.
        widths |= {f"agent_{index}": width - 2 for index in range(num_good)}
        return common.particle_spec(widths, max_cycles, continuous_actions, "grouped")

    def parse_attribute(self, name: str, value: Any) -> Mapping[str, Any]:
        return common.parse_placement(self.memory, name, value)

    def draw(self, env: int) -> np.ndarray:
        positions, velocities = self.memory["positions"][env], self.memory["velocities"][env]
        canvas = common.draw_field(positions)
        for obstacle in self.memory["landmarks"][env]:
            canvas.disc(obstacle, RADII["obstacle"], GRID)
        hunters, prey = slice(self._hunters), slice(self._hunters, None)
        gaps = common.distances(positions[hunters], positions[prey])
        catches = gaps < RADII["hunter"] + RADII["prey"]
        for slots, radius, color, touching in (
            (hunters, RADII["hunter"], RED, catches.any(1)),
            (prey, RADII["prey"], GREEN, catches.any(0)),
        ):
            common.draw_agents(
                canvas, positions[slots], velocities[slots], radius, color, touching, YELLOW
            )
        return canvas.image
