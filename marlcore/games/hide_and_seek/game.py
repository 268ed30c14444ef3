"""The settings and spaces of `hide_and_seek`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from marlcore._ext.games.hide_and_seek.core import (
    LIMITS,
    LOCK_RULES,
    MEASURES,
    REWARD_TYPES,
    SIZES,
    HideAndSeekCore,
)
from marlcore.compiled.settings import Setting
from marlcore.games.declared import DeclaredGame
from marlcore.games.hide_and_seek.drawing import draw_world
from marlcore.games.hide_and_seek.memory import check_worlds, declaration, world_of
from marlcore.games.hide_and_seek.scenes import agent_names, describe_scene, parse_scene
from marlcore.games.keys import Keys
from marlcore.layout.spec import Spec

#: What a setting left at None means, and what else a scenario fixes.
SCENARIOS: dict[str, dict[str, Any]] = {
    "quadrant": {
        "boxes": 2,
        "min_boxes": 2,
        "elongated": False,
        "ramps": 1,
        "lock_ramps": False,
        "outer_walls": 1.0,
        "horizon": 80,
        "bounds": (0.1, 5.9),
    },
    "random_walls": {
        "boxes": 9,
        "min_boxes": 3,
        "elongated": True,
        "ramps": 2,
        "lock_ramps": True,
        "outer_walls": 0.5,
        "horizon": 240,
        "bounds": (-6, 12),
    },
}
INFO = {
    **{name + when: (np.float32, ()) for when in ("", "_prep") for name in MEASURES},
    "hider_seen": (np.bool_, ()),
    "seen_steps": (np.int32, ()),
    "preparing": (np.bool_, ()),
}


def _chance(default: float | None, of: str) -> Setting:
    return Setting(default, f"the chance of {of}", kind=float, low=0, high=1, per_episode=True)


class HideAndSeek(HideAndSeekCore, DeclaredGame):
    """Hiders build shelter from boxes while the seekers wait; then seekers try to see them."""

    #: The choices are the lock, the forces along x and y, the torque and the grip.
    keyboard: ClassVar[Keys] = {
        "left": ("west", {1: 0}), "right": ("east", {1: 10}), "down": ("south", {2: 0}),
        "up": ("north", {2: 10}), "d": ("turn right", {3: 0}), "a": ("turn left", {3: 10}),
        "space": ("grab", {4: 1}), "l": ("lock", {0: 1}),
    }  # fmt: skip
    settings: ClassVar[Mapping[str, Setting]] = {
        "scenario": Setting(
            "quadrant", "the walls, and what None means below", choices=tuple(SCENARIOS)
        ),
        "hiders": Setting(2, "how many hide", low=1, high=LIMITS["team"]),
        "seekers": Setting(2, "how many seek", low=1, high=LIMITS["team"]),
        "boxes": Setting(None, "how many boxes", kind=int, low=0, high=LIMITS["boxes"]),
        "min_boxes": Setting(
            None,
            "each episode has from this many to `boxes`",
            kind=int,
            low=0,
            high=LIMITS["boxes"],
            per_episode=True,
        ),
        "elongated": Setting(None, "whether three or more boxes are long", kind=bool),
        "ramps": Setting(None, "how many ramps", kind=int, low=0, high=LIMITS["ramps"]),
        "lock_ramps": Setting(None, "whether ramps can be locked", kind=bool),
        "lock_rule": Setting(LOCK_RULES[-1], "who locks and unlocks", choices=LOCK_RULES),
        "lock_needs_sight": Setting(True, "whether only what is seen can be locked"),
        "reward_type": Setting(REWARD_TYPES[0], "how a team shares", choices=REWARD_TYPES),
        "lidar_rays": Setting(30, "rays for each agent", low=0, high=LIMITS["rays"]),
        "blank_unseen": Setting(
            False, "whether the rows of what is unseen are zeros", changes_view=True
        ),
        "prep_fraction": Setting(
            0.4, "the share of an episode that seekers wait", low=0, high=1, per_episode=True
        ),
        "outer_walls": _chance(None, "walls round the floor"),
        "one_door": _chance(0.5, "one door in the quadrant, rather than two"),
        "overlook": Setting(
            None,
            "metres within which a raised agent sees over things; None is no limit",
            kind=float,
            low=0,
            high=100,
            per_episode=True,
            changes_view=True,
        ),
    }

    def _resolve(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in settings.items() if value is not None}
        if "boxes" in given:
            given.setdefault("min_boxes", given["boxes"])
        rules = {**settings, **SCENARIOS[settings["scenario"]], **given}
        return rules | {"horizon": self.max_episode_steps or rules["horizon"]}

    def setup(self, **settings: Any) -> Spec:
        self._rules = rules = self._resolve(settings)
        self.check_episode_settings(rules)
        observations = _observation_space(rules)
        self.declare(declaration(rules), flag="scene_given")
        self._configure(rules, list(observations))
        agents, objects = agent_names(rules), rules["boxes"] + rules["ramps"]
        state_size = 10 * len(agents) + 13 * objects + 4 * LIMITS["walls"] + 1
        return Spec(
            agents,
            observations,
            Dict(_actions(MultiDiscrete([11] * 3), Discrete(2), Discrete(2))),
            state_space=Box(-np.inf, np.inf, (state_size,)),
            info=INFO,
            max_episode_steps=rules["horizon"],
            noop_action=_actions(np.full(3, 5), np.int64(0), np.int64(0)),
            render_fps=1 / SIZES["step"],
        )

    def identity(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in self._resolve(settings).items() if name != "bounds"}

    def check_episode_settings(self, values: Mapping[str, Any]) -> None:
        if (values["min_boxes"] or 0) > (most := self._rules["boxes"]):
            raise ValueError(f"min_boxes is {values['min_boxes']}, which is more than boxes={most}")

    def check_position(self, arrays: Mapping[str, np.ndarray]) -> None:
        check_worlds(arrays, self._rules["hiders"] + self._rules["seekers"])

    def parse_scene(self, scene: Any) -> dict[str, np.ndarray]:
        return parse_scene(scene, self._rules, self.memory, self._settle_scene)

    def scripted_actions(self, start: int, stop: int) -> dict[str, np.ndarray]:
        actions = self._script(start, stop)
        parts = actions[..., :3], actions[..., 3], actions[..., 4]
        return _actions(*(part.astype(np.int64) for part in parts))

    def draw(self, env: int) -> np.ndarray:
        return draw_world(world_of(self.memory, env), self._rules, self._prep_steps(env))

    def get_scene(self, env: int) -> dict[str, Any]:
        """The env's walls and bodies as a scene, which `reset` accepts. It serves `env.call`."""
        return describe_scene(world_of(self.memory, env), self._rules)


def _actions(movement: Any, grab: Any, lock: Any) -> dict[str, Any]:
    return {"action_glueall": lock, "action_movement": movement, "action_pull": grab}


def _observation_space(rules: Mapping[str, Any]) -> Dict:
    """As in the original, there is no key for what the game has none of."""
    others, boxes, ramps = rules["hiders"] + rules["seekers"] - 1, rules["boxes"], rules["ramps"]
    width = 9 + 3 * rules["elongated"]
    shapes = {
        "agent_qpos_qvel": (others, 10),
        "box_obs": (boxes, width + 3),
        "lidar": (rules["lidar_rays"], 1),
        "mask_aa_obs": (others,),
        "mask_ab_obs": (boxes,),
        "mask_ab_obs_spoof": (boxes,),
        "mask_ar_obs": (ramps,),
        "observation_self": (10,),
        "ramp_obs": (ramps, width + 3 * rules["lock_ramps"]),
    }
    return Dict(
        {
            key: Box(0, 1, shape) if key.startswith("mask") else Box(-np.inf, np.inf, shape)
            for key, shape in shapes.items()
            if shape[0]
        }
    )
