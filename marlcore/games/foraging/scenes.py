"""Scenes: a foraging field at one moment, as plain data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from marlcore.games.fields import require_fields, require_list
from marlcore.validation import require_count

ABSENT = (-1, -1, 0)
_KEYS = ("row", "col", "level")


def describe_scene(
    size: Sequence[int], foods: Iterable[Any], players: Iterable[Any], spawned: Any, steps: Any
) -> dict[str, Any]:
    """Each food and player is its row, column and level."""
    return {
        "field_size": list(size),
        "foods": [dict(zip(_KEYS, map(int, food), strict=True)) for food in foods],
        "players": [dict(zip(_KEYS, map(int, player), strict=True)) for player in players],
        "food_spawned": int(spawned),
        "episode_steps": int(steps),
    }


def read_scene(original: Any) -> dict[str, Any]:
    """The position of lbforaging's `ForagingEnv`."""
    if original.players[0].position is None:
        raise ValueError("this lbforaging env has no position yet; reset it first")
    foods = [(*cell, original.field[tuple(cell)]) for cell in np.argwhere(original.field)]
    players = [(*player.position, player.level) for player in original.players]
    size, spawned = original.field.shape, original._food_spawned
    return describe_scene(size, foods, players, spawned, original.current_step)


def parse_scene(scene: Any, highs: np.ndarray, slots: int, limit: int) -> dict[str, Any]:
    """Check a scene, and return the rows of the game's option arrays.

    Args:
        scene: What the user gave.
        highs: The greatest row, column and level of each food slot and then each player.
        slots: How many of those are foods.
        limit: The steps in an episode.
    """
    optional = ("field_size", "food_spawned", "episode_steps")
    require_fields("the scene", scene, ("foods", "players"), optional)
    size = (highs[0, :2] + 1).tolist()
    if (given := require_list("field_size", scene.get("field_size", size))) != size:
        raise ValueError(f"the scene's field_size is {given}, but this game's is {size}")
    foods = sorted(_parse_pieces("foods", scene["foods"], highs[0]))
    players = _parse_pieces("players", scene["players"], highs[-1], len(highs) - slots)
    if len(foods) > slots:
        raise ValueError(f"the scene has {len(foods)} foods, but max_num_food is {slots}")
    cells = [piece[:2] for piece in foods + players]
    for food in foods:
        if cells.count(food[:2]) > 1:
            raise ValueError(f"the food in row {food[0]}, column {food[1]} shares its cell")
    present = sum(food[2] for food in foods)
    spawned = require_count("food_spawned", scene.get("food_spawned", present), present, 2**31 - 1)
    steps = require_count("episode_steps", scene.get("episode_steps", 0), 0, limit)
    return {
        "scene_pieces": foods + [ABSENT] * (slots - len(foods)) + players,
        "scene_food_spawned": spawned,
        "scene_clock": steps + 1,
    }


def _parse_pieces(
    kind: str, pieces: Any, highs: np.ndarray, count: int | None = None
) -> list[tuple[int, ...]]:
    parsed = []
    for index, piece in enumerate(require_list(f"the scene's {kind}", pieces, count)):
        name = f"{kind}[{index}]"
        require_fields(name, piece, _KEYS)
        limits = zip(_KEYS, (0, 0, 1), highs.tolist(), strict=True)
        parsed.append(tuple(require_count(f"{name}'s {k}", piece[k], *ends) for k, *ends in limits))
    return parsed
