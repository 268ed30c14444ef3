"""How a command is told which env to open."""

from __future__ import annotations

import argparse
import ast
from typing import Any

from marlcore.compiled.registry import is_game
from marlcore.engine.vector_env import VectorEnv
from marlcore.layout.spec import LAYOUTS
from marlcore.opening import open_env

ENV_HELP = "a built-in game, module:game, a Gymnasium or PettingZoo id, module:factory"


def add_env_arguments(
    parser: argparse.ArgumentParser, num_envs: int | None, env_help: str = ENV_HELP
) -> None:
    parser.add_argument("env", metavar="ENV", help=env_help)
    parser.add_argument(
        "--num-envs", type=int, default=num_envs, metavar="N", help="how many copies"
    )
    add_settings_argument(parser)
    parser.add_argument("--layout", choices=LAYOUTS, help="by default the first that fits")


def add_settings_argument(
    parser: argparse.ArgumentParser,
    flag: str = "--set",
    meaning: str = "a setting of the game or a keyword of the factory",
    dest: str = "set",
) -> None:
    parser.add_argument(
        flag,
        dest=dest,
        action="append",
        default=[],
        type=_setting,
        metavar="KEY=VALUE",
        help=f"{meaning}; may be repeated",
    )


def _setting(text: str) -> tuple[str, Any]:
    """The value is a Python literal, true, false, inf or nan, or else the text itself."""
    key, equals, value = text.partition("=")
    if not equals or not key.isidentifier():
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    if value in ("inf", "-inf", "nan"):
        return key, float(value)
    try:
        return key, ast.literal_eval({"true": "True", "false": "False"}.get(value.lower(), value))
    except (ValueError, SyntaxError):
        return key, value


def open_batch(
    arguments: argparse.Namespace, parallelism: int | None = None, **options: Any
) -> VectorEnv:
    """The batch that the arguments name, on that many threads or workers."""
    settings = dict(arguments.set)
    if "num_envs" in settings and is_game(arguments.env):
        raise ValueError("num_envs is not a setting of a game; use --num-envs")
    options = {"layout": arguments.layout, **options}
    return open_env(arguments.env, arguments.num_envs, settings, parallelism, **options)
