"""How a command is told which env to open."""

from __future__ import annotations

import argparse
import ast
from typing import Any

from marlcore.compiled.make import make
from marlcore.compiled.registry import game_named, game_names
from marlcore.errors import UnknownNameError
from marlcore.layout.spec import LAYOUTS
from marlcore.python_envs.vectorize import vectorize_any
from marlcore.validation import unknown_name
from marlcore.vector_env import VectorEnv


def add_env_arguments(parser: argparse.ArgumentParser, num_envs: int | None) -> None:
    parser.add_argument(
        "env",
        metavar="ENV",
        help="a built-in game, module:game, a Gymnasium or PettingZoo id, or module:factory",
    )
    parser.add_argument(
        "--num-envs", type=int, default=num_envs, metavar="N", help="how many copies"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="KEY=VALUE",
        help="a setting of the game or a keyword of the factory; may be repeated",
    )
    parser.add_argument("--layout", choices=LAYOUTS, help="by default the first that fits")


def _setting(text: str) -> tuple[str, Any]:
    """The value is a Python literal, true or false, or else the text itself."""
    key, equals, value = text.partition("=")
    if not equals or not key.isidentifier():
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    try:
        return key, ast.literal_eval({"true": "True", "false": "False"}.get(value.lower(), value))
    except (ValueError, SyntaxError):
        return key, value


def open_batch(
    arguments: argparse.Namespace, parallelism: int | None = None, **options: Any
) -> VectorEnv:
    """The batch that the arguments name, on that many threads or workers."""
    name, count, settings = arguments.env, arguments.num_envs, dict(arguments.set)
    if game := game_named(name):
        options = {"layout": arguments.layout, "num_threads": parallelism, **options}
        return make(game, count, **(options | settings))
    options = {"env_kwargs": settings, "num_workers": parallelism, **options}
    try:
        return vectorize_any(name, count, layout=arguments.layout, **options)
    except UnknownNameError as error:
        games = unknown_name("game", name, game_names())
        raise ValueError(
            f"{error} It is also an {games}. For your own env, use module:factory"
        ) from None
