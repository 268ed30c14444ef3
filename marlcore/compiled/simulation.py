"""One compiled game with its block and its threads."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore._ext.game import Game
from marlcore._ext.runner import Runner
from marlcore._ext.threads import ThreadPool, ThreadRun
from marlcore.engine.block_batch import Block
from marlcore.errors import UnknownOptionError
from marlcore.layout.buffers import private_block
from marlcore.layout.columns import Layout
from marlcore.layout.spec import Spec
from marlcore.validation import unknown_name

#: An array's name -> one env's row of it.
MemoryRows = Mapping[str, Any]


def new_game(
    game_class: type[Game], num_envs: int, limit: int | None, settings: dict[str, Any]
) -> tuple[Game, Spec]:
    """Build a game and set it up, with room for the settings that can change between episodes."""
    game = game_class(num_envs, limit)
    names = [name for name, setting in game.settings.items() if setting.per_episode]
    rows = game.episode_setting_rows = np.empty((len(names), 2, num_envs))
    for name, row in zip(names, rows, strict=True):
        row[:] = settings[name]  # None becomes NaN
        game.episode_settings[name] = row[0]
    return game, game.setup(**settings)


class Simulation:
    """What a batch of a compiled game shares with its parts.

    Attributes:
        memory: Every array `[env, ...]` that options and attributes write to. Beside the game's
            own, `upcoming.NAME` holds the value that a setting takes at the next reset.
    """

    def __init__(
        self,
        name: str,
        game: Game,
        settings: dict[str, Any],
        spec: Spec,
        autoreset: str,
        threads: int,
        action_repeat: int,
    ) -> None:
        self.name, self.game, self.settings = name, game, settings
        self.autoreset, self.action_repeat = autoreset, action_repeat
        if tell := getattr(game, "expect_repeats", None):
            tell(action_repeat)
        upcoming = zip(game.episode_settings, game.episode_setting_rows[:, 1], strict=True)
        self.memory = game.memory | {f"upcoming.{key}": values for key, values in upcoming}
        self.kept_options: dict[int, Any] = {}  # by env, as they were given
        layout = Layout(spec, game.num_envs)
        self.block = Block(layout, private_block(layout.nbytes), action_repeat)
        entropy = np.random.SeedSequence().generate_state(game.num_envs, np.uint64)
        game.seed(np.arange(game.num_envs), entropy)
        runner = Runner(
            game, layout, self.block.memory, autoreset, spec.max_episode_steps, True, action_repeat
        )
        self._pool = ThreadPool(runner, threads)
        self._runs: dict[range, ThreadRun] = {}
        self.close = weakref.finalize(self, self._pool.close)

    def run_of(self, envs: range) -> ThreadRun:
        """The pool keeps a run for good, so each range of envs gets one alone."""
        if envs not in self._runs:
            self._runs[envs] = ThreadRun(self._pool, envs.start, envs.stop)
        return self._runs[envs]

    def option_rows(self, options: Mapping[str, Any] | None) -> MemoryRows:
        """Check one env's reset options, and return the rows of `memory` that hold them."""
        game, others = self.game, dict(options or {})
        values = {name: self.settings[name] for name in game.episode_settings}
        if given := values.keys() & others.keys():
            values |= {name: game.settings[name].check(name, others.pop(name)) for name in given}
            game.check_episode_settings(values)
        takes_none = type(game).parse_options is Game.parse_options
        known = () if takes_none else game.reset_options
        for name in () if known is None else others.keys() - known:
            hint = ". That setting is fixed by make()" * (name in game.settings)
            problem = unknown_name(f"{self.name} reset option", name, [*(known or ()), *values])
            raise UnknownOptionError(problem + hint)
        parsed = game.parse_options(others) if others else {}
        upcoming = {f"upcoming.{name}": value for name, value in values.items()}
        return {**dict.fromkeys(game.option_names, 0), **game.option_defaults, **parsed, **upcoming}
