"""Opens a batch from a name that may stand for a compiled game or for a Python env."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from marlcore.compiled.make import make
from marlcore.compiled.registry import game_names, is_game
from marlcore.engine.vector_env import VectorEnv
from marlcore.errors import UnknownNameError
from marlcore.python_envs.vectorize import vectorize_any
from marlcore.validation import unknown_name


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
