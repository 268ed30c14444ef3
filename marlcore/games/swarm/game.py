"""The settings and spaces of `swarm`, and the checks on what users put into it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, MultiBinary, Tuple

from marlcore._ext.games.swarm.core import FATES, SIZES, TEAM_LIMIT, TOP_SPEEDS, SwarmCore
from marlcore.compiled.bounds import require_numbers, require_within
from marlcore.compiled.settings import Setting
from marlcore.games.swarm.drawing import draw_swarm
from marlcore.games.swarm.starts import start_table
from marlcore.layout.spec import Spec
from marlcore.validation import unknown_name

EPISODE_STEPS = 200
#: Observed values are not clipped: a drone's last step can end a little outside the arena.
LOW, HIGH = -0.1, 1.1
#: `info["env"]` counts the reds that have reached the zone, and the reds shot, in this episode.
SCORES = {"hits": (np.int32, ()), "kills": (np.int32, ())}
#: These settings are also reset options, for a curriculum.
DISTANCES = {
    f"{team}_distance": Setting(
        1.0, f"scales how far out {team} starts", low=0.01, high=100, per_episode=True
    )
    for team in ("blue", "red")
}


class Swarm(SwarmCore):
    """Blue drones defend a zone, and shoot down the red ones that fly at it."""

    settings: ClassVar[Mapping[str, Setting]] = {
        "blues": Setting(12, "defenders", low=1, high=TEAM_LIMIT),
        "reds": Setting(12, "attackers", low=1, high=TEAM_LIMIT),
        "scripted": Setting(None, "the team that flies itself", choices=("blue", "red")),
        "view": Setting(
            "drones",
            "an agent per drone, or one for all",
            choices=("drones", "joint"),
            changes_view=True,
        ),
        **DISTANCES,
    }

    def setup(self, blues: int, reds: int, scripted: str | None, view: str, **_: float) -> Spec:
        self._sizes = {"blue": blues, "red": reds}
        self._scripted, self._joint = scripted, view == "joint"
        self._configure(blues, reds, scripted, self._joint, start_table(blues, reds))
        return self._joint_spec(blues, reds) if self._joint else self._drones_spec(blues, reds)

    def _drones_spec(self, blues: int, reds: int) -> Spec:
        learners = {team: size for team, size in self._sizes.items() if team != self._scripted}
        fire = {"blue_fire": (np.float32, (blues, reds)), "red_fire": (np.float32, (reds, blues))}
        return Spec(
            [f"{team}_{index}" for team, size in learners.items() for index in range(size)],
            Box(LOW, HIGH, (7 * (1 + blues + reds),)),
            Box(0, 1, (3,)),
            state_space=Box(LOW, HIGH, (7 * (blues + reds),)),
            info={**SCORES, **fire},
            max_episode_steps=EPISODE_STEPS,
            noop_action=np.zeros(3, np.float32),
            render_fps=15,
        )

    def _joint_spec(self, blues: int, reds: int) -> Spec:
        teams = [Box(LOW, HIGH, (size, 6)) for size in (blues, reds)]
        fire = [Box(0, 1, (blues, reds)), Box(0, 1, (reds, blues))]
        return Spec(
            ["controller_0"],
            Tuple([*teams, *fire, MultiBinary(blues), MultiBinary(reds)]),
            Tuple([Box(0, 1, (size, 3)) for size in (blues, reds)]),
            info=SCORES,
            max_episode_steps=EPISODE_STEPS,
            noop_action=tuple(np.zeros((size, 3), np.float32) for size in (blues, reds)),
            render_fps=15,
        )

    def scripted_actions(self, start: int, stop: int) -> Any:
        actions = self._script(start, stop)
        blue, red = np.split(actions, [self._sizes["blue"]], axis=1)
        if self._joint:
            return blue[:, None], red[:, None]
        return {None: actions, "blue": red, "red": blue}[self._scripted]

    def check_memory(self, memory: Mapping[str, np.ndarray]) -> None:
        """The limits on numbers admit whatever play and `set_attr` lead to."""
        require_within(memory, "fates", 0, max(FATES.values()))
        require_within(memory, "counters", 0, 2)
        for name in ("moved", "under_fire", "ended"):
            require_within(memory, name, 0, 1)
        limits = {"positions": 2 * SIZES["arena"], "velocities": 100, "time_to_live": 2.0**24}
        for name, limit in limits.items():
            require_within(memory, name, -limit, limit)

    def parse_attribute(self, name: str, value: Any) -> Mapping[str, Any]:
        settable = ("positions", "velocities", "time_to_live")
        if name not in settable:
            raise AttributeError(unknown_name("settable attribute", name, settable))
        rows = require_numbers(name, value, self.memory[name].shape[1:], 1e6)
        # The margins admit whatever play leads to, and keep observations within their space.
        if name == "positions":
            radius, ceiling = SIZES["arena"] + 60, SIZES["ceiling"] + 25
            _require_inside("outside the arena", name, rows, radius, ceiling, 25)
        elif name == "velocities":
            speeds = np.repeat([*TOP_SPEEDS.values()], [*self._sizes.values()], axis=0)
            _require_inside("beyond its top speeds", name, rows, *(1.01 * speeds.T))
        return {name: rows}

    def draw(self, env: int) -> np.ndarray:
        rows = (self.memory[name][env] for name in ("positions", "velocities", "fates", "counters"))
        return draw_swarm(*rows)


def _require_inside(
    fault: str, name: str, rows: np.ndarray, level: Any, up: Any, down: Any
) -> None:
    x, y, z = rows.T
    if (wrong := np.flatnonzero((np.hypot(x, y) > level) | (z > up) | (z < -down))).size:
        raise ValueError(f"{name} put drone {wrong[0]} {fault}: {rows[wrong[0]].tolist()}")
