"""Which compiled game a batch plays, whether it is wrapped, joined or on another machine."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from marlcore.compiled.registry import find_game, game_names
from marlcore.engine.vector_env import VectorEnv


def game_of(env: VectorEnv) -> tuple[str, dict[str, Any]] | None:
    """The game's name and the settings that all envs share, or None if there is not one game."""
    games = list(_games_in(env.configuration()))
    if len({game["kind"] for game in games}) != 1:
        return None
    first, *others = [game["settings"] for game in games]
    shared = {
        key: value for key, value in first.items() if all(o.get(key) == value for o in others)
    }
    return games[0]["kind"].removeprefix("game "), shared


def view_of(env: VectorEnv) -> dict[str, Any]:
    """The name of a registered `game`, and those of its settings that have `changes_view`."""
    name, settings = game_of(env) or ("", {})
    if name not in game_names():
        return {}
    declared = find_game(name).settings
    shown = [key for key in settings if key in declared and declared[key].changes_view]
    return {"game": name} | {key: settings[key] for key in shown}


def _games_in(configuration: Any) -> Iterator[dict[str, Any]]:
    if isinstance(configuration, dict) and str(configuration.get("kind")).startswith("game "):
        yield configuration
    elif isinstance(configuration, list):
        for part in configuration:
            yield from _games_in(part)
