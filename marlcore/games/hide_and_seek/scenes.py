"""Scenes: the walls and bodies of one env at one moment, as plain dicts."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from marlcore._ext.games.hide_and_seek.core import LIMITS, SIZES
from marlcore.games.fields import require_fields, require_list
from marlcore.games.hide_and_seek.memory import ARRAYS, FAR, World, body_slices, world_of
from marlcore.validation import require_choice, require_count, require_number

_CUBE, _LONG, _THIN = SIZES["cube"], SIZES["long"], SIZES["thin"]
#: A box's sides along its own x and y.
BOX_SHAPES = {"cube": (_CUBE, _CUBE), "long_x": (_LONG, _THIN), "long_y": (_THIN, _LONG)}
#: Each number of a body, and the greatest size that it may have.
_MOTION = {"x": FAR / 10, "y": FAR / 10, "yaw": FAR / 10, "vx": 15, "vy": 15, "spin": 50}
_EXTRAS = {
    "hiders": ["raised"],
    "seekers": ["raised"],
    "boxes": ["shape", "locked", "owner"],
    "ramps": ["locked", "owner"],
}


def agent_names(rules: Mapping[str, Any]) -> list[str]:
    return [f"{side}_{i}" for side in ("hider", "seeker") for i in range(rules[side + "s"])]


def parse_scene(
    scene: Any,
    rules: Mapping[str, Any],
    memory: Mapping[str, np.ndarray],
    settle: Callable[..., tuple[int, int] | None],
) -> dict[str, np.ndarray]:
    """Check a scene, and return one env's row of each array. `settle` finds what overlaps."""
    optional = ["boxes", "ramps", "walls", "outer_walls", "step"]
    require_fields("the scene", scene, ["hiders", "seekers"], optional)
    arrays = {name: np.zeros_like(memory[name][:1]) for name in ARRAYS}
    world = world_of(arrays, 0)
    world.status["holding"], world.bodies["cos"] = -1, 1
    world.episode["clock"] = require_count("step", scene.get("step", 0), 0, rules["horizon"])
    world.episode["enclosed"] = _require_flag("outer_walls", scene.get("outer_walls", True))

    names = []
    for kind, slots in body_slices(rules).items():
        count = None if kind == "boxes" else rules[kind]
        bodies = require_list(f"the scene's {kind}", scene.get(kind, []), count)
        if len(bodies) > rules[kind]:
            raise ValueError(f"the scene has {len(bodies)} boxes, but boxes={rules[kind]}")
        names += [f"{kind}[{i}]" for i in range(rules[kind])]
        for slot, body in enumerate(bodies, slots.start):
            _parse_body(names[slot], body, kind, rules, world, slot)

    walls = require_list("the scene's walls", scene.get("walls", []))
    world.episode["inner_walls"] = require_count(
        "the count of walls", len(walls), 0, LIMITS["walls"]
    )
    for i, wall in enumerate(walls):
        names.append(f"walls[{i}]")
        world.walls[i] = _parse_wall(names[-1], wall)
    if overlap := settle(*arrays.values()):
        first, second = ([*names, *["an outer wall"] * 4][i] for i in overlap)
        raise ValueError(f"in the scene, {first} overlaps {second}")
    return {name: array[0] for name, array in arrays.items()}


def _require_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _parse_body(
    name: str, given: Any, kind: str, rules: Mapping[str, Any], world: World, slot: int
) -> None:
    require_fields(name, given, ["x", "y"], [*list(_MOTION)[2:], *_EXTRAS[kind]])
    body, status, agents = world.bodies[slot], world.status[slot], agent_names(rules)
    for key, most in _MOTION.items():
        body[key] = require_number(f"{name}'s {key}", given.get(key, 0), -most, most)
    body["cos"], body["sin"] = math.cos(body["yaw"]), math.sin(body["yaw"])
    sides = BOX_SHAPES[require_choice("box shape", given.get("shape", "cube"), BOX_SHAPES)]
    if sides != BOX_SHAPES["cube"] and not rules["elongated"]:
        raise ValueError(f"{name} is elongated, which needs elongated=True to be observed")
    halves = [SIZES["radius"]] * 2 if slot < len(agents) else [side / 2 for side in sides]
    body["half_x"], body["half_y"] = halves
    for flag in ("raised", "locked"):
        status[flag] = _require_flag(f"{name}'s {flag}", given.get(flag, False))
    status["owner"] = agents.index(require_choice("owner", given.get("owner", agents[0]), agents))
    if status["locked"] and kind == "ramps" and not rules["lock_ramps"]:
        raise ValueError(f"{name} is locked, which needs lock_ramps=True")
    inside = all(SIZES["wall"] < body[axis] < SIZES["floor"] - SIZES["wall"] for axis in "xy")
    if world.episode["enclosed"] and not inside:
        raise ValueError(f"{name} is at ({body['x']:g}, {body['y']:g}), beyond the outer walls")


def _parse_wall(name: str, wall: Any) -> tuple[float, ...]:
    sides = zip(("left", "bottom", "right", "top"), require_list(name, wall, 4), strict=True)
    left, bottom, right, top = (require_number(f"{name}'s {s}", v, -100, 100) for s, v in sides)
    if min(right - left, top - bottom) < SIZES["wall"] - 1e-6:
        raise ValueError(
            f"{name} must be [left, bottom, right, top] and at least {SIZES['wall']} thick, "
            f"not {list(wall)}"
        )
    return (left + right) / 2, (bottom + top) / 2, 1, 0, (right - left) / 2, (top - bottom) / 2


def describe_scene(world: World, rules: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `parse_scene`."""
    scene: dict[str, Any] = {}
    for kind, slots in body_slices(rules).items():
        scene[kind] = []
        for body, status in zip(world.bodies[slots], world.status[slots], strict=True):
            longer = int(np.sign(body["half_x"] - body["half_y"]))
            extras = {
                "shape": list(BOX_SHAPES)[longer],
                "raised": bool(status["raised"]),
                "locked": bool(status["locked"]),
                "owner": agent_names(rules)[status["owner"]],
            }
            if body["half_x"]:
                motion = {key: float(body[key]) for key in _MOTION}
                scene[kind].append(motion | {key: extras[key] for key in _EXTRAS[kind]})
    scene["walls"] = [
        [x - half_x, y - half_y, x + half_x, y + half_y]
        for x, y, _, _, half_x, half_y in world.walls[: world.episode["inner_walls"]].tolist()
    ]
    scene["outer_walls"] = bool(world.episode["enclosed"])
    scene["step"] = int(world.episode["clock"])
    return scene
