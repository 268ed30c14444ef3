"""What the particle games share: settings, spaces, scenes and snapshots."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from marlcore._ext.games.particles.core import MAX_AGENTS, ParticleCore
from marlcore.compiled.settings import Setting
from marlcore.games.attributes import require_within
from marlcore.games.particles import scenes
from marlcore.games.particles.drawing import Picture
from marlcore.games.particles.scripts import Plan
from marlcore.layout.spec import Spec, group_slices
from marlcore.validation import unknown_name

COMMON_SETTINGS = {
    "max_cycles": Setting(25, "steps in an episode", low=1, high=2**31 - 1),
    "continuous_actions": Setting(False, "levels in [0, 1] instead of one choice"),
    "benchmark_data": Setting(False, "add mpe2's measurements to the info, where it has any"),
    "dynamic_rescaling": Setting(True, "in drawings, discs shrink as the view widens"),
}
SIGHT_SETTINGS = {
    "num_agent_neighbors": Setting(
        None, "see only so many of the nearest agents", kind=int, low=1, high=MAX_AGENTS
    ),
    "num_landmark_neighbors": Setting(
        None, "see only so many of the nearest landmarks", kind=int, low=1, high=MAX_AGENTS
    ),
    "radius": Setting(None, "see nothing farther away", kind=float, low=1e-9, per_episode=True),
    "knn_mode": Setting(
        "compact", "list what is seen nearest first, or in place", choices=("compact", "masked")
    ),
}


class Role(NamedTuple):
    """One agent: the length of its observation, and what its action does."""

    width: int
    moves: bool = True
    words: int = 0

    def action_space(self, continuous: bool) -> Space:
        if continuous:
            return Box(0, 1, (5 * self.moves + self.words,))
        return Discrete((5 if self.moves else 1) * max(self.words, 1))


class Sight(NamedTuple):
    """The limits on what agents see, as the settings give them."""

    agents: int | None
    landmarks: int | None
    radius: float | None
    compact: bool

    def nearest_first(self, limit: int | None) -> bool:
        return self.compact and (limit is not None or self.radius is not None)

    def require_same_listing(self, limit: int | None, radius: float | None) -> None:
        """For games whose observations are longer where they list the nearest first."""
        if self._replace(radius=radius).nearest_first(limit) != self.nearest_first(limit):
            raise ValueError(
                f"radius={radius} would change the length of the observations, as this batch was "
                f'made with radius={self.radius}; use knn_mode="masked", or give a radius to '
                "make() and to every episode"
            )

    def slots(self, others: int, landmarks: int) -> tuple[int, int]:
        """How many places an observation has for other agents, and for landmarks."""
        if not self.compact:
            return others, landmarks
        return self.agents or others, self.landmarks or landmarks


def numbered(group: str, count: int, role: Role) -> dict[str, Role]:
    return {f"{group}_{index}": role for index in range(count)}


class ParticleGame(ParticleCore):
    """A game gives its `scenario`, `_prepare`, `_plan` and `_draw`; all share the rest.

    List it after the game's compiled class: the first base supplies the compiled methods.
    """

    reset_options = ("scene",)

    #: Its name in `make`, and in a scene.
    scenario = ""
    _layout = "grouped"
    #: The shape of one agent's `benchmark_data`, where mpe2 has any.
    _report_shape: tuple[int, ...] | None = None

    def setup(
        self,
        max_cycles: int,
        continuous_actions: bool,
        benchmark_data: bool,
        dynamic_rescaling: bool,
        **own: Any,
    ) -> Spec:
        if SIGHT_SETTINGS.keys() <= own.keys():
            agents, landmarks, radius, mode = map(own.pop, SIGHT_SETTINGS)
            self._sight = Sight(agents, landmarks, radius, mode == "compact")
            self._limit_sight(agents, landmarks, self._sight.compact)
        self._roles = self._prepare(**own)
        self._continuous, self._to_scale = continuous_actions, dynamic_rescaling
        info = {}
        if benchmark_data and self._report_shape is not None:
            info["benchmark_data"] = (np.float32, (len(self._roles), *self._report_shape))
        self._set_modes(continuous_actions, bool(info))

        roles = list(self._roles.values())
        observations = {role: Box(-np.inf, np.inf, (role.width,)) for role in set(roles)}
        actions = {role: role.action_space(continuous_actions) for role in set(roles)}
        noop: Any = 0
        if continuous_actions:  # a bare zero fits actions of any length
            shapes = {space.shape or () for space in actions.values()}
            noop = np.zeros(shapes.pop() if len(shapes) == 1 else (), np.float32)
        spec = Spec(
            list(self._roles),
            [observations[role] for role in roles],
            [actions[role] for role in roles],
            state_space=Box(-np.inf, np.inf, (sum(role.width for role in roles),)),
            info=info,
            max_episode_steps=max_cycles,
            noop_action=noop,
            layout=self._layout,
            render_fps=10,
        )
        self._groups = group_slices(spec)
        return spec

    def _prepare(self, *args: Any, **own: Any) -> dict[str, Role]:
        """Configure the rules from the game's own settings, and name the agents in slot order."""
        raise NotImplementedError

    def _plan(self, world: Mapping[str, np.ndarray], plan: Plan) -> None:
        """Fill in what the scripted policy wants in these envs."""
        raise NotImplementedError

    def _draw(self, world: Mapping[str, np.ndarray], picture: Picture) -> None:
        raise NotImplementedError

    def _landmark_kinds(self) -> list[str]:
        return ["landmark"] * self.memory["landmarks"].shape[1]

    def _world(self, envs: int | slice) -> dict[str, np.ndarray]:
        return {name: self.memory[name][envs] for name in scenes.ARRAYS}

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        shown_only = ("benchmark_data", "dynamic_rescaling")
        return {name: value for name, value in settings.items() if name not in shown_only}

    def parse_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        if options["scene"] is None:
            return {}
        labels = {
            "scenario": self.scenario,
            "agents": list(self._roles),
            "landmark_kinds": self._landmark_kinds(),
        }
        rows = scenes.parse_scene(options["scene"], labels, self._world(0), self._goal_choices)
        return {f"scene_{name}": row for name, row in rows.items()} | {"has_scene": 1}

    def parse_attribute(self, name: str, value: Any) -> Mapping[str, Any]:
        if name not in scenes.ARRAYS:
            raise AttributeError(unknown_name("settable attribute", name, scenes.ARRAYS))
        shape = self.memory[name].shape[1:]
        return {name: scenes.parse_array(name, value, shape, self._goal_choices)}

    def check_memory(self, memory: Mapping[str, np.ndarray]) -> None:
        for name in ("goals", "scene_goals"):
            require_within(memory, name, 0, self._goal_choices - 1)

    def migrate(self, version: int, identity: dict[str, Any], memory: dict[str, Any]) -> None:
        """Version 1 of spread and tag had no scenes, goals or messages."""
        for name, array in self.memory.items():
            if name.startswith("scene_") or name in ("has_scene", "goals", "messages"):
                memory[name] = np.zeros((len(memory["rng"]), *array.shape[1:]), array.dtype)

    def scripted_actions(self, start: int, stop: int) -> Any:
        plan, roles = Plan(stop - start, len(self._roles)), list(self._roles.values())
        self._plan(self._world(slice(start, stop)), plan)
        by_group = {}
        for group, slots in self._groups.items():
            role = roles[slots.start]
            by_group[group] = plan.actions(slots, role.moves, role.words, self._continuous)
        if len({actions.shape[2:] for actions in by_group.values()}) > 1:
            return by_group
        return np.concatenate(list(by_group.values()), axis=1)

    def draw(self, env: int) -> np.ndarray:
        world = self._world(env)
        picture = Picture(world, self._to_scale)
        self._draw(world, picture)
        return picture.canvas.image
