"""Scenes: a warehouse at one moment, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore._ext.games.warehouse.core import CELL
from marlcore.games.fields import require_fields, require_list
from marlcore.games.warehouse.plans import HEADINGS, empty_cells, parse_plan, plan_text
from marlcore.validation import require_choice, require_count

_HEADING_NAMES = tuple(HEADINGS)


def read_scene(original: Any) -> dict[str, Any]:
    """The position of rware's `Warehouse`."""
    if not original.agents:
        raise ValueError("this rware env has no position yet; reset it first")
    plan = np.where(original.highways, ".", "x")
    for x, y in original.goals:
        plan[y, x] = "g"
    robots = [
        _robot(a.x, a.y, a.dir.value, a.carrying_shelf is not None, a.has_delivered, a.message)
        for a in original.agents
    ]
    shelves = [(s.y, s.x, s in original.request_queue) for s in original.shelfs]
    return _scene(plan, robots, shelves, original._cur_steps, original._cur_inactive_steps)


def describe_scene(plan: np.ndarray, rows: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The inverse of `parse_scene`, from one env's rows by name."""
    width = plan.shape[1]
    robots = [
        _robot(cell % width, cell // width, *others, message)
        for (cell, *others), message in zip(rows["robots"].tolist(), rows["messages"], strict=True)
    ]
    shelves = [
        (*divmod(cell, width), rows["cells"][cell] & CELL["requested"])
        for cell in np.flatnonzero(rows["cells"] & CELL["shelf_bits"])
    ]
    return _scene(plan, robots, shelves, *rows["counts"][:2])


def _robot(x: Any, y: Any, *others: Any) -> dict[str, Any]:
    heading, carrying, has_delivered, message = others
    return {
        "x": int(x),
        "y": int(y),
        "heading": _HEADING_NAMES[heading],
        "carrying": bool(carrying),
        "has_delivered": bool(has_delivered),
        "message": [int(bit) for bit in message],
    }


def _scene(
    plan: np.ndarray, robots: list[Any], shelves: list[Any], steps: Any, inactive: Any
) -> dict[str, Any]:
    return {
        "floor_plan": plan_text(plan),
        "robots": robots,
        "shelves": [
            {"x": int(x), "y": int(y), "requested": bool(r)} for y, x, r in sorted(shelves)
        ],
        "episode_steps": int(steps),
        "inactive_steps": int(inactive),
    }


def parse_scene(
    scene: Any, plan: np.ndarray, settings: Mapping[str, Any], limit: int
) -> dict[str, Any]:
    """Check a scene, and return one env's rows of the game's arrays."""
    optional = ("floor_plan", "episode_steps", "inactive_steps")
    require_fields("the scene", scene, ("robots", "shelves"), optional)
    if "floor_plan" in scene and not np.array_equal(parse_plan(str(scene["floor_plan"])), plan):
        raise ValueError(f"the scene has another floor_plan; this game's is\n{plan_text(plan)}")
    cells = empty_cells(plan)
    for index, shelf in enumerate(require_list("the scene's shelves", scene["shelves"])):
        name = f"shelves[{index}]"
        cell = _cell_of(name, shelf, plan, ("requested",))
        if cells[cell] & CELL["shelf_bits"]:
            raise ValueError(f"{name} is in the same cell as another shelf")
        cells[cell] |= CELL["requested" if _flag(name, shelf, "requested") else "shelf"]
    if not (cells & CELL["shelf"]).any():
        raise ValueError("the scene needs a shelf that is not requested, to follow a delivery")

    robots = require_list("the scene's robots", scene["robots"], settings["n_agents"])
    parsed = [
        _place_robot(f"robots[{index}]", robot, plan, cells, settings)
        for index, robot in enumerate(robots)
    ]
    standing = (cells & CELL["shelf_bits"] > 0) & (cells & CELL["loaded"] == 0)
    for y, x in np.argwhere(standing[:-1].reshape(plan.shape) & (plan != "x")):
        raise ValueError(f"the shelf at x={x}, y={y} is on a highway, but no robot carries it")
    steps = require_count("episode_steps", scene.get("episode_steps", 0), 0, limit)
    inactive = require_count("inactive_steps", scene.get("inactive_steps", 0), 0, steps)
    rows, messages = (np.array(part, int) for part in zip(*parsed, strict=True))
    counts = np.array([steps, inactive, 0])
    return {"cells": cells, "robots": rows, "messages": messages, "counts": counts}


def _place_robot(
    name: str, robot: Any, plan: np.ndarray, cells: np.ndarray, settings: Mapping[str, Any]
) -> tuple[list[int], list[int]]:
    """Mark the robot in `cells`. Return its row of `robots`, and its message."""
    cell = _cell_of(name, robot, plan, ("heading", "carrying", "has_delivered", "message"))
    heading = _HEADING_NAMES.index(require_choice("heading", robot.get("heading", "up"), HEADINGS))
    carrying, has_delivered = (_flag(name, robot, key) for key in ("carrying", "has_delivered"))
    if cells[cell] & CELL["robot"]:
        raise ValueError(f"{name} is in the same cell as another robot")
    if carrying and not cells[cell] & CELL["shelf_bits"]:
        raise ValueError(f"{name} is carrying, but the scene has no shelf in its cell")
    if has_delivered and not (carrying and settings["reward_type"] == "two_stage"):
        raise ValueError(f"{name}'s has_delivered is only for a carrier under two-stage rewards")
    cells[cell] |= CELL["robot"] + CELL["heading_unit"] * heading + CELL["loaded"] * carrying
    bits = settings["msg_bits"]
    message = require_list(f"{name}'s message", robot.get("message", [0] * bits), bits)
    message = [require_count(f"a bit of {name}'s message", bit, 0, 1) for bit in message]
    return [cell, heading, carrying, has_delivered], message


def _cell_of(name: str, thing: Any, plan: np.ndarray, optional: tuple[str, ...]) -> int:
    require_fields(name, thing, ("x", "y"), optional)
    y, x = (
        require_count(f"{name}'s {axis}", thing[axis], 0, size - 1)
        for axis, size in zip("yx", plan.shape, strict=True)
    )
    return y * plan.shape[1] + x


def _flag(name: str, thing: Mapping[str, Any], key: str) -> bool:
    return bool(require_choice(f"value of {name}'s {key}:", thing.get(key, False), (False, True)))
