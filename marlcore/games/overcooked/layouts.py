"""overcooked_ai's `.layout` files, and the keywords that they hold, as the twin's settings."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from marlcore.compiled.settings import Setting
from marlcore.games.fields import require_fields, require_list
from marlcore.games.overcooked.kitchens import DIRECTIONS
from marlcore.games.overcooked.soups import POT_SIZE, SOUPS, by_soup, spelling_of
from marlcore.validation import require_choice, require_count, require_number

LONGEST_FILE = 100_000  # characters
_USUAL = 20  # the price and the time of a soup for which a layout gives none
_LETTERS = {"onion": "O", "tomato": "T"}
_FACINGS = {step: name for name, step in DIRECTIONS.items()}
#: The three ways to give prices, and times: for all soups, for each order, and by ingredient.
_PRICES = ("delivery_reward", "recipe_values", "onion_value", "tomato_value")
_TIMES = ("cook_time", "recipe_times", "onion_time", "tomato_time")
#: The original's keywords that are not settings of the twin too.
_KEYWORDS = (
    *_PRICES,
    *_TIMES[1:],
    "start_all_orders",
    "start_bonus_orders",
    "order_bonus",
    "start_order_list",
    "start_state",
    "num_items_for_soup",
    "max_num_ingredients",
)
_SETTINGS = ("old_dynamics", "rew_shaping_params")


def settings_of_keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    """Put settings in the place of a file and of the original's keywords. `given` has priority."""
    settings = {name: value for name, value in given.items() if name not in _KEYWORDS}
    layout = {name: value for name, value in given.items() if name in _KEYWORDS}
    kitchen = settings.get("kitchen")
    if isinstance(kitchen, os.PathLike) or str(kitchen).lower().endswith(".layout"):
        path, kitchen = kitchen, _read(kitchen)
        if not kitchen.strip():
            raise ValueError(f"the kitchen {str(path)!r} is an empty file")
        settings["kitchen"] = kitchen
    if isinstance(kitchen, str) and "{" in kitchen:
        kitchen = _parse(kitchen, unread=layout)
    if isinstance(kitchen, Mapping):
        known = (*_KEYWORDS, *_SETTINGS, "cook_time", "layout_name")
        kept = dict(require_fields("the layout", kitchen, ["grid"], known))
        for way in (_PRICES, _TIMES):
            for others in (way[:1], way[1:2], way[2:]):
                if given.keys() & way and not given.keys() & others:
                    kept = {key: value for key, value in kept.items() if key not in others}
        layout, settings["kitchen"] = kept | layout, kept["grid"]
    elif layout:
        layout.setdefault("start_all_orders", [{"ingredients": ["onion"] * POT_SIZE}])
    else:
        return settings
    layout |= {name: given[name] for name in ("cook_time", "old_dynamics") if name in given}
    rules = _rules_of(layout)
    if "cook_times" in rules and settings.get("cook_times"):
        given_times = by_soup("cook_times", settings["cook_times"], Setting(0, "steps"))
        settings["cook_times"] = rules["cook_times"] | given_times
    return rules | {
        name: value for name, value in settings.items() if value is not None or name not in rules
    }


def _read(path: Any) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read(LONGEST_FILE + 1)
    except (OSError, UnicodeError) as error:
        raise ValueError(f"cannot read the kitchen {str(path)!r} as UTF-8 text: {error}") from None


def _parse(text: str, unread: Collection[str]) -> dict[str, Any]:
    """The original runs a layout as code. Here it is only data."""
    if len(text) > LONGEST_FILE:
        raise ValueError(f"a layout can have at most {LONGEST_FILE:,} characters")
    source = re.sub(r"(?m)^[ \t]+", "", text.removeprefix("\ufeff"))  # it may all be indented
    try:
        tree = ast.parse(source, "layout", "eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ValueError(f"the layout is not a Python dict: {error}") from None
    if not isinstance(tree, ast.Dict):
        raise ValueError("the layout is not a Python dict: it must be {...} and nothing else")
    layout = {}
    for key, value in zip(tree.keys, tree.values, strict=True):
        if not (isinstance(key, ast.Constant) and isinstance(key.value, str)):
            raise ValueError(f"line {value.lineno} of the layout has a key that is not in quotes")
        try:
            layout[key.value] = None if key.value in unread else ast.literal_eval(value)
        except (ValueError, TypeError, RecursionError):
            raise ValueError(
                f"line {value.lineno} of the layout gives {key.value!r} by code, which is never "
                "run; write plain values: finite numbers, text, lists, dicts, True, False or None"
            ) from None
    return layout


def _rules_of(layout: dict[str, Any]) -> dict[str, Any]:
    for key in ("num_items_for_soup", "max_num_ingredients"):
        if layout.get(key, POT_SIZE) != POT_SIZE:
            raise ValueError(f"{key} is {layout[key]!r}, but the twin's pots hold {POT_SIZE}")
    if layout.get("start_order_list") is not None:
        raise ValueError("start_order_list must be None: the twin's orders never run out")
    rules = {name: layout[name] for name in _SETTINGS if name in layout}
    listed = ordered = _soups("start_all_orders", layout.get("start_all_orders"))
    bonus = _soups("start_bonus_orders", layout.get("start_bonus_orders"))
    if "start_order_list" in layout and not listed:  # written for the simulator of 2019
        ordered, rules = ["OOO", "TTT"], {"old_dynamics": True} | rules
    times = _by_soup(layout, _TIMES, listed)
    if (state := layout.get("start_state")) is not None:
        rules["start"] = _scene_of(state, times)
        ordered = _soups("the start_state's all_orders", state.get("all_orders"))
        bonus = _soups("the start_state's bonus_orders", state.get("bonus_orders"))
    smallest = POT_SIZE if rules.get("old_dynamics") else 1
    ordered = ordered or [soup for soup in SOUPS if len(soup) >= smallest]
    if strays := [soup for soup in bonus if soup not in ordered]:
        raise ValueError(f"the bonus order {strays[0]!r} is not among the orders, {ordered}")
    factor = require_number("order_bonus", layout.get("order_bonus", 2))
    prices = _by_soup(layout, _PRICES, listed)
    rules["orders"] = {soup: prices[soup] * (factor if soup in bonus else 1) for soup in ordered}
    if layout.keys() & _TIMES[1:]:
        return rules | {"cook_times": times}
    return rules | {"cook_time": times["OOO"]}


def _soups(name: str, orders: Any) -> list[str]:
    soups = [
        _soup(require_fields(f"an order of {name}", order, ["ingredients"])["ingredients"])
        for order in require_list(name, [] if orders is None else orders)
    ]
    if len(set(soups)) < len(soups):
        raise ValueError(f"{name} has a soup twice: {soups}")
    return soups


def _soup(ingredients: Any) -> str:
    names = require_list("a soup's ingredients", ingredients)
    require_count("the number of a soup's ingredients", len(names), 1, POT_SIZE)
    return spelling_of("".join(_LETTERS[require_choice("ingredient", n, _LETTERS)] for n in names))


def _by_soup(layout: Mapping[str, Any], keys: tuple[str, ...], listed: list[str]) -> dict[str, Any]:
    """Every soup's price, or time. As in the original, only a list can give a zero."""
    for_all, for_each, onion, tomato = keys
    if (onion in layout) != (tomato in layout):
        raise ValueError(f"give both {onion} and {tomato}, or neither")
    if len(ways := [key for key in keys[:3] if key in layout]) > 1:
        raise ValueError(f"give {ways[0]} or {ways[1]}, not both")

    def number(name: str, value: Any) -> float:
        checked = require_number(name, value, -1e6, 1e6)
        return int(checked) if checked.is_integer() else checked

    values: dict[str, Any] = dict.fromkeys(SOUPS, _USUAL)
    if for_each in layout:
        name = f"{for_each}, with one for each of start_all_orders,"
        each = require_list(name, layout[for_each], len(listed))
        return values | {soup: number(for_each, v) for soup, v in zip(listed, each, strict=True)}
    if layout.get(for_all):
        return dict.fromkeys(SOUPS, number(for_all, layout[for_all]))
    if layout.get(onion) and layout.get(tomato):
        parts = {"O": number(onion, layout[onion]), "T": number(tomato, layout[tomato])}
        return {soup: sum(parts[letter] for letter in soup) for soup in SOUPS}
    return values


def _scene_of(state: Any, times: Mapping[str, int]) -> dict[str, Any]:
    """The scene of what the original's `OvercookedState.to_dict` writes."""

    def item(thing: Any) -> str:
        if thing["name"] != "soup":
            return thing["name"]
        return _soup([part["name"] for part in thing["_ingredients"]])

    def lying(thing: Any) -> dict[str, Any]:
        entry: dict[str, Any] = {"position": list(thing["position"]), "item": item(thing)}
        if (tick := thing.get("cooking_tick", -1)) >= 0:  # it never reads `_cooking_tick`
            entry["steps_left"] = max(times[entry["item"]] - tick, 0)
        return entry

    try:
        cooks = [
            {
                "position": list(cook["position"]),
                "facing": _FACINGS[tuple(cook["orientation"])],
                "holding": cook.get("held_object") and item(cook["held_object"]),
            }
            for cook in state["players"]
        ]
        items = [lying(thing) for thing in state["objects"]]
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"the start_state is not as overcooked_ai writes one: {error!r}") from None
    return {"cooks": cooks, "items": items, "step": state.get("timestep", 0)}
