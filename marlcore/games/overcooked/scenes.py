"""Scenes: reading them from overcooked_ai, and turning them into the game's memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from marlcore._ext.games.overcooked.core import IDLE, ITEMS
from marlcore.games.fields import require_fields, require_list
from marlcore.games.overcooked.kitchens import DIRECTIONS, NAMES, Kitchen, rows_of, without_cooks
from marlcore.games.overcooked.soups import POT_SIZE, SOUPS, spelling_of
from marlcore.python_envs.attributes import layers
from marlcore.validation import require_choice, require_count, unknown_name

LONGEST_COOK = 255  # steps: the most that a byte of an observation can show
_FACINGS = {step: name for name, step in DIRECTIONS.items()}
_INGREDIENTS = {"O": "onion", "T": "tomato"}


def read_scene(original: Any) -> dict[str, Any]:
    """The position of an `OvercookedEnv`, or of the Gymnasium env round one, in its seat order."""
    env, first = _base_env(original), int(getattr(original, "agent_idx", 0))
    return _scene_of_state(env.state, env.mdp, first)


def _scene_of_state(state: Any, mdp: Any, first: int = 0) -> dict[str, Any]:
    cooks = [
        {
            "position": [*map(int, cook.position)],
            "facing": _FACINGS[cook.orientation],
            "holding": cook.held_object and _item_of(cook.held_object),
        }
        for cook in state.players
    ]
    items: list[dict[str, Any]] = []
    for (x, y), thing in sorted(state.objects.items()):
        items.append({"position": [int(x), int(y)], "item": _item_of(thing)})
        if mdp.terrain_mtx[y][x] == "P" and not thing.is_idle:
            items[-1]["steps_left"] = int(thing.cook_time_remaining)
    return {
        "kitchen": ["".join(row) for row in mdp.terrain_mtx],
        "cooks": cooks[::-1] if first else cooks,
        "items": items,
        "step": int(state.timestep),
        "first": first,
    }


def settings_of(original: Any) -> dict[str, Any]:
    """The keywords of `marlcore.make("overcooked", ...)` that give an overcooked_ai env's rules.

    The original keeps its recipes in a class, for whichever env was made last: call this before
    making another.
    """
    env = _base_env(layers(original)[-1])
    mdp = env.mdp
    recipe_class = type(env.state.all_orders[0])
    if recipe_class.MAX_NUM_INGREDIENTS != POT_SIZE:
        raise ValueError(f"the twin's pots hold {POT_SIZE} ingredients")
    rows = [list(row) for row in mdp.terrain_mtx]
    for number, (x, y) in enumerate(mdp.start_player_positions, 1):
        rows[y][x] = str(number)
    recipes = {soup: recipe_class([_INGREDIENTS[letter] for letter in soup]) for soup in SOUPS}
    prices = {soup: mdp.get_recipe_value(env.state, recipe) for soup, recipe in recipes.items()}
    return {
        "kitchen": ["".join(row) for row in rows],
        "orders": {soup: price for soup, price in prices.items() if price},
        "cook_times": {soup: recipe.time for soup, recipe in recipes.items()},
        "rew_shaping_params": dict(mdp.reward_shaping_params),
        "start": mdp.start_state and _scene_of_state(mdp.start_state, mdp),
        "old_dynamics": bool(mdp.old_dynamics),
        "max_episode_steps": int(min(env.horizon, 2**31 - 1)),
    }


def _base_env(original: Any) -> Any:
    env = getattr(original, "base_env", original)
    if not (hasattr(env, "mdp") and hasattr(env, "state")):
        raise TypeError(
            f"a {type(original).__name__} is not a whole env of overcooked_ai; pass the "
            "OvercookedEnv, such as OvercookedEnv.from_mdp(mdp, horizon=400)"
        )
    if env.mdp.num_players != 2:
        raise ValueError(f"the twin has two cooks, but this env has {env.mdp.num_players}")
    return env


def _item_of(thing: Any) -> str:
    if thing.name != "soup":
        return thing.name
    return spelling_of("".join(name[0] for name in thing.ingredients))


def describe_scene(rows: Mapping[str, np.ndarray], kitchen: Kitchen) -> dict[str, Any]:
    """The inverse of `scene_rows`."""
    names = {code: name for name, code in (ITEMS | SOUPS).items()}
    cooks = [
        {
            "position": [*kitchen.place(cell)],
            "facing": [*DIRECTIONS][way],
            "holding": names.get(held),
        }
        for cell, way, held in rows["cooks"].tolist()
    ]
    timers = zip(kitchen.pots, rows["timers"].tolist(), strict=True)
    cooking = {cell: {"steps_left": left} for cell, left in timers if left != IDLE}
    items = [
        {"position": [*kitchen.place(cell)], "item": names[item], **cooking.get(cell, {})}
        for cell, item in sorted(zip(kitchen.holders, rows["items"].tolist(), strict=True))
        if item
    ]
    counts = {"step": int(rows["clock"]), "first": int(rows["first"])}
    return {"kitchen": list(kitchen.terrain), "cooks": cooks, "items": items, **counts}


def scene_rows(scene: Any, kitchen: Kitchen, horizon: int) -> dict[str, Any]:
    """Check a scene, and return one env's rows of the game's arrays."""
    require_fields("a scene", scene, ["cooks"], ["kitchen", "items", "step", "first"])
    if "kitchen" in scene and (plan := without_cooks(rows_of(scene["kitchen"]))) != kitchen.terrain:
        raise ValueError(
            f"the scene is of the kitchen {'|'.join(plan)!r}, but this batch was made with "
            f"{'|'.join(kitchen.terrain)!r}"
        )
    cooks = [_cook_row(cook, kitchen) for cook in require_list("cooks", scene["cooks"])]
    if len(cooks) != 2:
        raise ValueError(f"a scene needs two cooks, not {len(cooks)}")
    if cooks[0][0] == cooks[1][0]:
        raise ValueError(f"both cooks stand at {kitchen.place(cooks[0][0])}")
    items, timers = _item_rows(require_list("items", scene.get("items", [])), kitchen)
    return {
        "cooks": cooks,
        "items": items,
        "timers": timers,
        "clock": require_count("the scene's step", scene.get("step", 0), 0, horizon - 1),
        "first": require_count("the scene's first", scene.get("first", 0), 0, 1),
    }


def _cook_row(cook: Any, kitchen: Kitchen) -> tuple[int, int, int]:
    require_fields("a cook", cook, ["position"], ["facing", "holding"])
    cell = _cell_among(kitchen.floor, "a cook needs the floor", cook["position"], kitchen)
    facing = require_choice("facing", cook.get("facing", "north"), DIRECTIONS)
    held = cook.get("holding")
    return cell, list(DIRECTIONS).index(facing), 0 if held is None else _code_of(held)


def _item_rows(entries: Sequence[Any], kitchen: Kitchen) -> tuple[list[int], list[int]]:
    items, timers = [0] * len(kitchen.holders), [IDLE] * len(kitchen.pots)
    for entry in entries:
        require_fields("an item", entry, ["position", "item"], ["steps_left"])
        need = "an item needs a pot, or a counter beside the floor"
        cell = _cell_among(kitchen.holders, need, entry["position"], kitchen)
        holder, place = kitchen.holders.index(cell), kitchen.place(cell)
        if items[holder]:
            raise ValueError(f"two items lie at {place}")
        items[holder] = _code_of(entry["item"])
        if cell in kitchen.pots and entry["item"] in ITEMS:
            raise ValueError(
                f"the pot at {place} cannot hold {entry['item']!r}; spell what is in it, as 'OOT'"
            )
        steps_left = entry.get("steps_left")
        if cell not in kitchen.pots:
            if steps_left:
                raise ValueError(f"only a pot has steps_left, and {place} is a counter")
        elif steps_left is not None:
            timers[holder] = require_count("steps_left", steps_left, 0, LONGEST_COOK)
    return items, timers


def _code_of(item: Any) -> int:
    if isinstance(item, str) and item in ITEMS:
        return ITEMS[item]
    try:
        return SOUPS[spelling_of(item)]
    except ValueError:
        raise ValueError(unknown_name("item", item, [*ITEMS, *SOUPS])) from None


def _cell_among(cells: list[int], need: str, position: Any, kitchen: Kitchen) -> int:
    if len(require_list("a position", position)) != 2:
        raise ValueError(f"a position is [x, y], not {position!r}")
    x = require_count("a position's x", position[0], 0, kitchen.width - 1)
    y = require_count("a position's y", position[1], 0, kitchen.height - 1)
    if x * kitchen.height + y not in cells:
        near = min(map(kitchen.place, cells), key=lambda p: abs(p[0] - x) + abs(p[1] - y))
        raise ValueError(
            f"{need}, but {(x, y)} is {NAMES[kitchen.terrain[y][x]]!r}; the nearest is {near}"
        )
    return x * kitchen.height + y
