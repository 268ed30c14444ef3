"""The env of a run: how it is opened, and what checkpoints and results call it."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import gymnasium

from marlcore.compiled.identity import game_of
from marlcore.compiled.make import make
from marlcore.compiled.registry import find_game, game_names, is_built_in, is_game, resolve_game
from marlcore.compiled.settings import Setting
from marlcore.engine.vector_env import VectorEnv
from marlcore.opening import keywords_of, open_env
from marlcore.training.code import importable, name_of
from marlcore.training.runs.encoding import comparable
from marlcore.training.runs.isolation import isolated, reseed

#: Keywords of `make` that a game's settings may be given along with.
_OF_MAKE = {
    name: parameter.default
    for name, parameter in inspect.signature(make).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
}


def is_address(env: Any) -> bool:
    return isinstance(env, str) and "://" in env


@dataclass(frozen=True)
class Task:
    """What `make` or `vectorize` takes, or a batch; with its settings.

    Attributes:
        env: As it was given. A server's address has become the batch that is connected to it.
        settings: The game's settings, or the factory's keywords.
        options: Of `make` or `vectorize`.
        address: The server's, if it is one.
    """

    env: Any
    settings: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    address: str | None = None

    @property
    def is_single(self) -> bool:
        """Whether there is only one batch of it, so that training and scoring must share it."""
        return isinstance(self.env, VectorEnv)

    @property
    def name(self) -> str | None:
        """What a command would call it. A batch has no name."""
        if self.is_single:
            return self.address
        return None if isinstance(self.env, list | tuple) else name_of(self.env)

    @cached_property
    def is_compiled(self) -> bool:
        """Whether `make` opens it."""
        return not self.is_single and is_game(self._source)

    @cached_property
    def game(self) -> tuple[str, Mapping[str, Setting], dict[str, Any]] | None:
        """A compiled game's name, its declared settings, and those that its id or batch fixes."""
        if self.is_compiled:
            name, game, named = resolve_game(self._source)
            return name, game.settings, named
        if self.is_single and (found := game_of(self.env)):
            declared = find_game(found[0]).settings if found[0] in game_names() else {}
            return found[0], declared, found[1]
        return None

    def known_keys(self) -> dict[str, Any] | None:
        """Each setting that it takes, with its default; or None where that cannot be known."""
        if self.game:
            _, declared, fixed = self.game
            return _OF_MAKE | {name: setting.default for name, setting in declared.items()} | fixed
        return keywords_of(self._source)

    def in_force(self) -> dict[str, Any]:
        """The value of each known setting, with those that a game derives from the others."""
        values = (self.known_keys() or {}) | self.settings
        if self.is_compiled:
            derived = self._reported()
            values |= {key: derived[key] for key in derived if values.get(key, "") is None}
        return values

    def _reported(self) -> dict[str, Any]:
        with self.open(1, 0) as probe:
            return (game_of(probe) or ("", {}))[1]

    def respelt(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """As a ready batch of a built-in game would report them: a kitchen by its floor, say."""
        names = [key for key, value in settings.items() if isinstance(value, str)]
        if names and self.is_single and self.game and is_built_in(self.game[0]):
            with contextlib.suppress(ValueError, TypeError):
                reported = Task(self.game[0], dict(settings))._reported()
                return {**settings, **{key: reported[key] for key in names if key in reported}}
        return dict(settings)

    def open(
        self, num_envs: int, seed: Any, workers: int | None = None, **options: Any
    ) -> VectorEnv:
        """Open that many envs. `seed` decides what their constructors draw from global generators.

        A game gets one thread, since idle ones spin and would take a learner's core.
        """
        if self.is_single:
            return self.env
        with isolated():
            reseed(seed)
            parallelism = 1 if self.is_compiled else workers
            options = self.options | options
            return open_env(self._source, num_envs, self.settings, parallelism, **options)

    def labels(self, tuned: Mapping[str, Any]) -> dict[str, str]:
        """The `suite` and the `task` of results. Settings that equal `tuned` go without saying."""
        name = self.name or "env"
        suite = self.game[0] if self.game else _suite_of(name)
        given, usual = self.settings | self.options, dict(tuned)
        if self.is_compiled:
            usual = (self.known_keys() or {}) | usual
        elif self.game:
            name, given = self.game[0], self.game[2]
            usual = {key: setting.default for key, setting in self.game[1].items()} | usual
        changed = {key: value for key, value in sorted(given.items()) if key not in _INVISIBLE}
        words = [
            f"{key}={comparable(value)}"
            for key, value in changed.items()
            if key not in usual or comparable(usual[key]) != comparable(value)
        ]
        if self.is_single and (words or not isinstance(self.env.configuration(), dict)):
            text = json.dumps(self.env.configuration(), default=str, sort_keys=True)
            words = [hashlib.sha256(text.encode()).hexdigest()[:8]]
        return {"suite": suite, "task": " ".join([name, *words])}

    @cached_property
    def _source(self) -> Any:
        return importable(self.env) if isinstance(self.env, str) else self.env


#: Options that change no result.
_INVISIBLE = ("num_threads", "num_workers", "start", "timeout", "render_mode")


def _suite_of(name: str) -> str:
    """The package whose tasks go together."""
    module, _, env_id = name.rpartition(":")
    if env_id in gymnasium.registry and isinstance(
        start := gymnasium.spec(env_id).entry_point, str
    ):
        return start.partition(":")[0].partition(".")[0]
    if "/" in env_id and not module:
        return env_id.partition("/")[0]
    return module.partition(".")[0] if "." in module and not module.endswith(".py") else name
