"""Show the compiled games and their settings."""

from __future__ import annotations

import argparse
import inspect

from marlcore.compiled.registry import find_game, game_names
from marlcore.compiled.settings import Setting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("games", nargs="*", metavar="GAME", help="only these")


def run(arguments: argparse.Namespace) -> None:
    for name in arguments.games or game_names():
        try:
            game = find_game(name)
        except ImportError as error:
            if arguments.games:
                raise
            print(f"{name}: {error}\n")
            continue
        print(f"{name}: {(inspect.getdoc(game) or '').partition(chr(10))[0]}")
        for key, setting in game.settings.items():
            notes = _allowed(setting) + " (also a reset option)" * setting.per_episode
            print(f"  {f'{key}={setting.default!r}':<32} {setting.help}{notes}")
        print()


def _allowed(setting: Setting) -> str:
    if setting.choices is not None:
        return f" [{', '.join(map(str, setting.choices))}]"
    if setting.low is None and setting.high is None:
        return ""
    low, high = ("" if bound is None else bound for bound in (setting.low, setting.high))
    return f" [{low}..{high}]"
