"""The compiled games by name: those built in, and those that users register."""

from __future__ import annotations

import importlib
import pkgutil
from pathlib import Path
from typing import Any

from marlcore._ext.game import Game, require_abi
from marlcore.catalogue import BUILT_IN, matrix_advice, read_id, twin_of
from marlcore.compiled.jit.base import JitGame
from marlcore.errors import UnknownNameError
from marlcore.validation import unknown_name

_games: dict[str, Any] = dict(BUILT_IN)


def get_include() -> str:
    """The directory of the C headers that a game of your own is compiled with."""
    return str(Path(__file__).parents[1] / "_ext" / "include")


def register(name: str, game: type[Game] | type[JitGame]) -> None:
    """Give a game's class a name for `make`. See docs/own-game.md."""
    if not isinstance(name, str) or not name:
        raise TypeError(f"a game's name must be a string that is not empty, not {name!r}")
    if not _is_game_class(game):
        raise TypeError(
            f"a game is a subclass of marlcore.games.JitGame or Game, not {game!r}; for a Python "
            "env, use marlcore.vectorize"
        )
    _buildable(game)
    taken = _games.get(name) or twin_of(name) or game
    # Running a notebook's cell again defines its class anew.
    is_redefined = issubclass(game, JitGame) and repr(taken) == repr(game)
    if taken is not game and not is_redefined:
        raise ValueError(f"a game named {name!r} is already registered")
    _games[name] = game


def _is_game_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Game | JitGame)


def _buildable(game: Any) -> type[Game]:
    if issubclass(game, JitGame):
        from marlcore.compiled.jit.game import game_class_of  # workers need not import all that

        return game_class_of(game)
    if game.abi is None:
        raise TypeError(f"{game.__name__} needs `abi = checked_abi()` in its cdef class")
    require_abi(game.abi)
    return game


def game_names() -> list[str]:
    return sorted(_games)


def is_built_in(name: Any) -> bool:
    """Whether `name` is a built-in game or a twin's id. It imports nothing outside marlcore."""
    return isinstance(name, str) and (name in BUILT_IN or twin_of(name) is not None)


def game_named(name: Any) -> str | None:
    """The name under which `make` knows `name`, or None if that stands for a Python env.

    In `module:game`, the module defines or registers the game. A benchmark's id is its twin, and
    `module:id` is the original.
    """
    if not isinstance(name, str):
        return None
    if name in _games or twin_of(name):
        return name
    module_name, _, game = name.rpartition(":")
    is_benchmarks = twin_of(game) or matrix_advice(game)
    if is_benchmarks or not all(map(str.isidentifier, module_name.split("."))):
        return None
    found = getattr(importlib.import_module(module_name), game, None)
    if _is_game_class(found):
        return name
    return game if game in _games and not callable(found) else None


def is_game(name: Any) -> bool:
    """Whether `make` is the one to build this, rather than `vectorize`."""
    return _is_game_class(name) or game_named(name) is not None


def resolve_game(name: Any) -> tuple[str, type[Game], dict[str, Any]]:
    """Return the game's own name, its class, and the settings that an id stands for."""
    name = game_named(name) or name
    if isinstance(name, str) and name not in _games and (found := read_id(name)):
        return found[0], find_game(found[0]), found[1]
    game = _game_source(name)
    if not isinstance(name, str) or name not in _games:
        name = next(
            (registered for registered, known in _games.items() if known is game), game.__name__
        )
    return name, _buildable(game), {}


def _game_source(name: Any) -> Any:
    """The class as its author wrote it."""
    if _is_game_class(name):
        return name
    if not isinstance(name, str):
        raise TypeError(
            f"make takes a game's name or its class, not {name!r:.80}; for a Python env, use "
            "marlcore.vectorize"
        )
    if name not in _games and game_named(name) != name:
        if twin_of(env_id := name.rpartition(":")[2]):
            raise UnknownNameError(
                f"{name!r} names the original, which marlcore.vectorize opens. The compiled twin "
                f"is {env_id!r}"
            )
        raise UnknownNameError(unknown_name("game", name, game_names()))
    game = _games.get(name, name)
    return pkgutil.resolve_name(game) if isinstance(game, str) else game


def find_game(name: Any) -> type[Game]:
    return resolve_game(name)[1]
