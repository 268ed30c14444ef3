"""`make` and `register`: compiled games behind the batch."""

from __future__ import annotations

import importlib
import pkgutil
import weakref
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from marlcore._ext.game import Game, require_abi
from marlcore._ext.runner import Runner
from marlcore._ext.threads import Job, Pool
from marlcore.block_batch import Block, BlockBatch, check_batch_arguments, reset_commands
from marlcore.buffers import private_block
from marlcore.errors import EnvError, require_choice, require_count, unknown_name
from marlcore.games import _BUILT_IN
from marlcore.layout import Layout
from marlcore.machine import permitted_cpus
from marlcore.row_check import check_rows
from marlcore.seeding import Seeds
from marlcore.settings import resolve_settings
from marlcore.snapshot import Section
from marlcore.source import IDLE, INTERRUPTED
from marlcore.spaces import is_ragged, leaves, mask_parts
from marlcore.spec import Spec, arrange, by_team
from marlcore.trees import tree_map
from marlcore.vector_env import Invocation, ResetRequest, StepResult, VectorEnv

MAX_THREADS = 1024
_games: dict[str, str | type[Game]] = dict(_BUILT_IN)

#: Array name -> one env's row.
Rows = dict[str, np.ndarray]


def get_include() -> str:
    """The directory of the C headers that a game of your own is compiled with."""
    return str(Path(__file__).parent / "_ext" / "include")


def register(name: str, game: type[Game]) -> None:
    """Add a compiled game, a subclass of `Game`, to `make`. See docs/own-game.md."""
    if not isinstance(name, str) or not name:
        raise TypeError(f"a game's name must be a string that is not empty, not {name!r}")
    if not (isinstance(game, type) and issubclass(game, Game)):
        raise TypeError(
            f"a game is a subclass of marlcore.games.Game, not {game!r}; for a Python env, use "
            "marlcore.vectorize"
        )
    if game.abi is None:
        raise TypeError(f"{game.__name__} needs `abi = checked_abi()` in its cdef class")
    require_abi(game.abi)
    if _games.setdefault(name, game) is not game:
        raise ValueError(f"a game named {name!r} is already registered")


def game_names() -> list[str]:
    return sorted(_games)


def game_named(name: Any) -> str | None:
    """The game that `game` or `module:game` stands for, if any. That module registers it."""
    if not isinstance(name, str):
        return None
    if name in _games:
        return name
    module_name, _, game = name.rpartition(":")
    if not all(map(str.isidentifier, module_name.split("."))):
        return None
    is_factory = callable(getattr(importlib.import_module(module_name), game, None))
    return game if game in _games and not is_factory else None


def find_game(name: str) -> type[Game]:
    name = game_named(name) or name
    if name not in _games:
        raise ValueError(unknown_name("game", name, game_names()))
    game = _games[name]
    return pkgutil.resolve_name(game) if isinstance(game, str) else game


def make(
    name: str,
    num_envs: int = 1,
    *,
    num_threads: int | None = None,
    autoreset: str = "same_step",
    layout: str | None = None,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    illegal: str | None = None,
    **settings: Any,
) -> VectorEnv:
    """A batch of a compiled game. `marlcore list` shows the games and their settings.

    Args:
        name: A built-in or registered game, or "module:game" for a module that registers one.
        num_envs: How many copies.
        num_threads: The caller's included; by default one for each permitted CPU. Results do not
            depend on it.
        autoreset: "same_step", "next_step" or "disabled".
        layout: "stacked", "grouped" or "padded"; by default the game's own.
        max_episode_steps: Replaces the game's own time limit.
        render_mode: "rgb_array", to allow `render`.
        illegal: What a masked action does: "raise" (the default), "replace" or "pass".
        **settings: The game's own.
    """
    game_class, name = find_game(name), game_named(name) or name
    check_batch_arguments(num_envs, autoreset, layout, max_episode_steps, illegal)
    require_choice("render_mode", render_mode, (None, "rgb_array"))
    threads = permitted_cpus() if num_threads is None else num_threads
    threads = min(require_count("num_threads", threads, high=MAX_THREADS), num_envs)
    settings = resolve_settings(name, game_class.settings, settings)
    game = game_class(int(num_envs), max_episode_steps)
    spec = game.setup(**settings)
    spec = replace(
        spec,
        layout=layout or spec.layout,
        max_episode_steps=int(max_episode_steps or spec.max_episode_steps or 0) or None,
    )
    if render_mode and game_class.draw is Game.draw:
        raise ValueError(f"{name} cannot be rendered, as {game_class.__name__} defines no draw()")
    _require_compilable(spec)
    if name not in _BUILT_IN:  # on a spare copy, before a slip can reach the batch's memory
        spare = game_class(1, max_episode_steps)
        check_rows(spare, spare.setup(**settings))
    engine = _Engine(name, game, settings, spec, autoreset, int(threads))
    started = np.zeros(num_envs, bool)
    return CompiledBatch(engine, range(num_envs), started, illegal or "raise", render_mode)


class _Engine:
    """One game, its block and its threads, shared by a batch and its parts."""

    def __init__(
        self,
        name: str,
        game: Game,
        settings: dict[str, Any],
        spec: Spec,
        autoreset: str,
        threads: int,
    ) -> None:
        self.name, self.game, self.settings, self.autoreset = name, game, settings, autoreset
        layout = Layout(spec, game.num_envs)
        self.block = Block(layout, private_block(layout.nbytes))
        entropy = np.random.SeedSequence().generate_state(game.num_envs, np.uint64)
        game.seed(np.arange(game.num_envs), entropy)
        runner = Runner(game, layout, self.block.memory, autoreset, spec.max_episode_steps)
        self.pool = Pool(runner, threads)
        self.close = weakref.finalize(self, self.pool.close)


def _require_compilable(spec: Spec) -> None:
    """A game writes plain rows, so padding may only lengthen them."""
    for team in arrange(spec):
        for kind, shared, spaces in (
            ("observation", team.observation_space, spec.observation_spaces),
            ("action", team.action_space, spec.action_spaces),
        ):
            for own in {id(space): space for space in spaces[team.slots]}.values():
                for (_, wide), (_, leaf) in zip(leaves(shared), leaves(own), strict=True):
                    if is_ragged(leaf):
                        raise ValueError(f"a compiled game cannot have the {kind} space {leaf}")
                    if leaf.shape[1:] != wide.shape[1:]:
                        raise ValueError(f'this game\'s {kind}s cannot be padded; use "grouped"')
                if spec.masks and kind == "action" and _inner(own) != _inner(shared):
                    raise ValueError('this game\'s masks cannot be padded; use "grouped"')


def _inner(space: Any) -> list[int]:
    return mask_parts(space)[:-1]


class CompiledBatch(BlockBatch):
    def __init__(
        self,
        engine: _Engine,
        envs: range,
        started: np.ndarray,
        illegal: str,
        render_mode: str | None,
        owner: bool = True,
    ) -> None:
        super().__init__(envs, started, engine.autoreset, illegal)
        self._engine, self._game, self._owner = engine, engine.game, owner
        self._job = Job(engine.pool, envs.start, envs.stop)
        self._displaced: list[tuple[int, Rows]] = []  # kept options, while others are in use
        self._attach(engine.block)
        self.state_space = engine.block.layout.spec.state_space
        self.render_mode = render_mode
        self._has_masks = any(engine.block.layout.mask_widths)

    def scripted_actions(self) -> Any:
        self._require_running("choose actions")
        actions = self._game.scripted_actions(self._envs.start, self._envs.stop)
        teams = self._teams
        if teams[0].name is None or (
            isinstance(actions, dict) and actions.keys() == self.groups.keys()
        ):
            return actions
        return by_team(
            teams, [tree_map(lambda a, t=team: a[:, t.slots], actions) for team in teams]
        )

    def _launch(self) -> None:
        self._outlet.prepare()
        self._job.post()

    def _stage_reset(self, seeds: Seeds | None, request: ResetRequest) -> Any:
        options = request.options or []
        chosen = [env for env, one in enumerate(options) if one is not None and request.mask[env]]
        rows = self._parse(self._option_rows, chosen, [options[env] for env in chosen])
        return seeds, request.mask, rows

    def _launch_reset(self, staged: Any) -> None:
        seeds, mask, options = staged
        if seeds is not None:
            envs = [env for env in np.flatnonzero(mask).tolist() if seeds[env] is not None]
            given = np.array([seeds[env] for env in envs], np.uint64)
            self._game.seed(np.array(envs, np.int64) + self._envs.start, given)
        memory = self._game.memory
        self._displaced = [(env, {n: memory[n][env].copy() for n in rows}) for env, rows in options]
        self._write(options)
        self._outlet.prepare(reset_commands(mask))
        self._job.post()

    def _wait(self, timeout: float | None) -> bool:
        return self._job.wait(timeout)

    def _collect(self) -> StepResult:
        if self._displaced:
            self._discard()
        if (error := self._job.error) is not None:
            raise EnvError(f"the game {self._engine.name} raised {error!r}") from error
        return self._outlet.collect()

    def _discard(self) -> None:
        self._job.wait()
        self._write(self._displaced)
        self._displaced = []

    def _perform(self, invocation: Invocation) -> list[Any]:
        for handle in (self, *self._relatives):
            if isinstance(handle, CompiledBatch):
                handle._discard()
        game, name, operation = self._game, invocation.name, invocation.operation
        envs = [self._envs[env] for env in invocation.envs]
        if operation in ("set_attr", "set_options"):
            parse = self._option_rows if operation == "set_options" else self._attribute_rows(name)
            self._write(self._parse(parse, invocation.envs, invocation.arguments))
            return []
        if operation == "render":
            self._require_running("render")
            return [game.draw(env) for env in envs]
        known = name in game.memory or name in self._engine.settings or hasattr(game, name)
        if operation == "has_attr":
            return [known]
        if not known:
            names = [*game.memory, *self._engine.settings]
            raise AttributeError(unknown_name(f"{self._engine.name} attribute", name, names))
        if name in game.memory:
            return [game.memory[name][env].copy() for env in envs]
        value = (
            self._engine.settings[name] if name in self._engine.settings else getattr(game, name)
        )
        if operation == "call" and callable(value):
            args, kwargs = invocation.arguments[0]
            return [value(env, *args, **kwargs) for env in envs]
        return [value] * len(envs)

    def _attribute_rows(self, name: str) -> Any:
        return lambda value: self._game.parse_attribute(name, value)

    def _option_rows(self, options: Mapping[str, Any] | None) -> Mapping[str, Any]:
        given = self._game.parse_options(options) if options else {}
        return {**dict.fromkeys(self._game.option_names, 0), **given}

    def _parse(self, parse: Any, envs: list[int], values: list[Any]) -> list[tuple[int, Rows]]:
        """Every env's rows, ready to be written, so that a bad value changes none of them."""
        parsed: dict[int, Rows] = {}
        for env, value in zip(envs, values, strict=True):
            if id(value) in parsed:
                continue
            try:
                rows = parsed[id(value)] = {}
                for name, row in parse(value).items():
                    rows[name] = np.empty_like(self._game.memory[name][0, ...])
                    rows[name][...] = row
            except ValueError as error:
                raise ValueError(f"env {env}: {error}") from None
        return [(self._envs[env], parsed[id(v)]) for env, v in zip(envs, values, strict=True)]

    def _write(self, rows_by_env: list[tuple[int, Rows]]) -> None:
        for env, rows in rows_by_env:
            for name, row in rows.items():
                self._game.memory[name][env] = row

    def snapshot(self) -> bytes:
        self._require_running("snapshot")
        return super().snapshot()

    def _sections(self) -> list[Section]:
        self._require_state("snapshot or restore", IDLE, INTERRUPTED)
        self._discard()
        engine, envs = self._engine, self._envs
        identity = {
            "kind": f"game {engine.name}",
            "version": self._game.version,
            "settings": self._game.identity(dict(engine.settings)),
            "num_envs": self.num_envs,
            "autoreset": self.autoreset,
            "max_episode_steps": self.max_episode_steps,
        }
        arrays = {
            f"game.{n}": rows[envs.start : envs.stop] for n, rows in self._game.memory.items()
        }
        for name in ("phase", "steps", "returns", "roles"):
            arrays[f"episode.{name}"] = engine.block.rows(name, envs)
        return [Section(identity, {**arrays, "sampler": self._sampler})]

    def _restored(self) -> None:
        self._started[:] = self._engine.block.rows("phase", self._envs) != 0
        self._state = IDLE

    def _part(self, envs: range) -> CompiledBatch:
        return CompiledBatch(
            self._engine, *self._rows_of(envs), self._illegal, self.render_mode, False
        )

    def _release(self) -> None:
        if self._owner:
            self._engine.close()
        elif self._state:
            self._drop_step()
