"""Opens a batch from a name that may stand for a compiled game or for a Python env."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

import gymnasium

from marlcore.compiled.make import make
from marlcore.compiled.registry import game_names, is_game, resolve_game
from marlcore.engine.vector_env import VectorEnv
from marlcore.errors import UnknownNameError
from marlcore.python_envs.vectorize import vectorize_any
from marlcore.validation import unknown_name

_DENIALS = ("no", "n", "off", "false", "f", "0")


def open_env(
    name: Any,
    num_envs: int,
    settings: Mapping[str, Any],
    parallelism: int | None = None,
    **options: Any,
) -> VectorEnv:
    """Call `make` or `vectorize`, on that many threads or workers, in the first layout that fits.

    `settings` are the game's or the factory's keywords, and `options` are the batch's.
    """
    _require_flags(name, settings)
    if is_game(name):
        return make(name, num_envs, **{"num_threads": parallelism, **options, **settings})
    options = {"env_kwargs": dict(settings), "num_workers": parallelism, **options}
    try:
        return vectorize_any(name, num_envs, **options)
    except UnknownNameError as error:
        games = unknown_name("game", name, game_names())
        raise ValueError(
            f"{error} It is also an {games}. For your own env, use module:factory"
        ) from None


def keywords_of(factory: Any) -> dict[str, Any] | None:
    """Each that a factory takes, with its default; or None where that cannot be known."""
    if isinstance(factory, str):
        if ":" not in factory or factory.rpartition(":")[2] in gymnasium.registry:
            return None
        try:
            factory = pkgutil.resolve_name(factory)
        except (ValueError, AttributeError):  # an id, which opening explains
            return None
    parameters = inspect.signature(factory).parameters.values() if callable(factory) else None
    if parameters is None or any(p.kind is p.VAR_KEYWORD for p in parameters):
        return None
    return {parameter.name: parameter.default for parameter in parameters}


def _require_flags(name: Any, settings: Mapping[str, Any]) -> None:
    """Python takes any word as true, so `bonus=no` would turn the bonus on."""
    for key, value in settings.items():
        if isinstance(value, str) and value.lower() in _DENIALS:
            if is_game(name):
                default = getattr(resolve_game(name)[1].settings.get(key), "default", None)
            else:
                default = (keywords_of(name) or {}).get(key)
            if isinstance(default, bool):
                raise TypeError(f"{key} must be true or false, not the text {value!r}")
