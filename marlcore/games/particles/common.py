"""What the particle games share: settings, spaces, scenes and snapshots."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from marlcore._ext.games.particles.core import MAX_AGENTS, ParticleCore
from marlcore.compiled.settings import Setting
from marlcore.games import keys
from marlcore.games.declared import DeclaredGame
from marlcore.games.memory import Field
from marlcore.games.particles.drawing import Picture
from marlcore.games.particles.scripts import Plan
from marlcore.layout.spec import Spec, group_slices

_LARGEST = 1e6  # of a coordinate that a user gives
_REACH = (-1e18, 1e18)  # beyond where the longest episode leads from there
COMMON_SETTINGS = {
    "max_cycles": Setting(25, "steps in an episode", low=1, high=2**31 - 1),
    "continuous_actions": Setting(False, "levels in [0, 1] instead of one choice"),
    "benchmark_data": Setting(False, "add mpe2's measurements to the info, where it has any"),
    "dynamic_rescaling": Setting(True, "in drawings, discs shrink as the view widens"),
}
SIGHT_SETTINGS = {
    "num_agent_neighbors": Setting(
        None,
        "see only so many of the nearest agents",
        kind=int,
        low=1,
        high=MAX_AGENTS,
        changes_view=True,
    ),
    "num_landmark_neighbors": Setting(
        None,
        "see only so many of the nearest landmarks",
        kind=int,
        low=1,
        high=MAX_AGENTS,
        changes_view=True,
    ),
    "radius": Setting(
        None, "see nothing farther away", kind=float, low=1e-9, per_episode=True, changes_view=True
    ),
    "knn_mode": Setting(
        "compact",
        "list what is seen nearest first, or in place",
        choices=("compact", "masked"),
        changes_view=True,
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


class ParticleGame(ParticleCore, DeclaredGame):
    """A game gives its `scenario`, `_prepare`, `_plan` and `_draw`; all share the rest.

    List it after the game's compiled class: the first base supplies the compiled methods.
    """

    #: Its name in `make`, and in a scene.
    scenario = ""
    _layout = "grouped"
    #: The shape of one agent's `benchmark_data`, where mpe2 has any.
    _report_shape: tuple[int, ...] | None = None

    def setup(self, **settings: Any) -> Spec:
        max_cycles, continuous_actions, benchmark_data, self._to_scale = map(
            settings.pop, COMMON_SETTINGS
        )
        if SIGHT_SETTINGS.keys() <= settings.keys():
            agents, landmarks, radius, mode = map(settings.pop, SIGHT_SETTINGS)
            self._sight = Sight(agents, landmarks, radius, mode == "compact")
            self._limit_sight(agents, landmarks, self._sight.compact)
        self._roles, self._continuous = self._prepare(**settings), continuous_actions
        facts = {"agents": list(self._roles), "landmark_kinds": self._landmark_kinds()}
        self.declare(self._declaration(), {"scenario": self.scenario} | facts)
        info = {}
        if benchmark_data and self._report_shape is not None:
            info["benchmark_data"] = (np.float32, (len(self._roles), *self._report_shape))
        self._attach(continuous_actions, bool(info))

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

    def keyboard_for(self, env: int, slot: int) -> keys.Keys:
        """One that both moves and speaks can do one of them on a step; word 0 goes with a move."""
        role = list(self._roles.values())[slot]
        moves = keys.in_order(x="rest", left="left", right="right", down="down", up="up")
        words = keys.numbered("say", role.words, stride=len(moves) if role.moves else 1)
        return moves | words if role.moves else words

    def _declaration(self) -> dict[str, Field]:
        bodies, landmarks, goals, choices, messages = self._sizes
        points = partial(
            Field, np.float64, low=-_LARGEST, high=_LARGEST, reach=_REACH, settable=True
        )
        return {
            "positions": points((bodies, 2)),
            "velocities": points((bodies, 2), default=0),
            "landmarks": points((landmarks, 2)),
            "goals": Field(np.int32, (goals,), 0, choices - 1, settable=True),
            "messages": Field(np.float32, messages, 0, 1, default=0, settable=True),
        }

    def _prepare(self, *args: Any, **settings: Any) -> dict[str, Role]:
        """Configure the rules from the game's own settings, and name the agents in slot order."""
        raise NotImplementedError

    def _plan(self, world: Mapping[str, np.ndarray], plan: Plan) -> None:
        """Fill in what the scripted policy wants in these envs."""
        raise NotImplementedError

    def _draw(self, world: Mapping[str, np.ndarray], picture: Picture) -> None:
        raise NotImplementedError

    def _landmark_kinds(self) -> list[str]:
        return ["landmark"] * self._sizes[1]

    def _world(self, envs: int | slice) -> dict[str, np.ndarray]:
        return {name: self.memory[name][envs] for name in self._in_scene}

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        shown_only = ("benchmark_data", "dynamic_rescaling")
        return {name: value for name, value in settings.items() if name not in shown_only}

    def parse_scene(self, scene: Any) -> dict[str, np.ndarray]:
        if not isinstance(scene, Mapping):
            raise ValueError(f"a scene is a dict such as scene_of returns, not {scene!r:.80}")
        return super().parse_scene(scene)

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
