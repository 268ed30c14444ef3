"""Lends a `JitGame`'s random stream to the env that it was ported from."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from gymnasium.utils import seeding

from marlcore._ext.callback_game import CallbackGame
from marlcore._ext.game import Game
from marlcore.compiled.jit.objects import anatomy
from marlcore.compiled.jit.stream import Stream

_DEPTH = 6  # of the attributes and items through which the original's generators are found


def first_state(seed: int) -> np.ndarray:
    """That of an env's stream when it is reset with this seed."""
    game = Game(1)
    game.seed(np.zeros(1, np.int64), np.array([seed], np.uint64))
    return game.memory["rng"][0]


def _numpys_names(rng: Stream) -> dict[str, Callable[..., Any]]:
    """The methods of Generator and of RandomState."""
    return {name: getattr(rng, name) for name in vars(Stream) if name[0] != "_"} | {
        "randint": rng.integers,
        "random_sample": rng.random,
        "rand": lambda *shape: rng.random(shape or None),
        "randn": lambda *shape: rng.standard_normal(shape or None),
    }


def _pythons_names(rng: Stream) -> dict[str, Callable[..., Any]]:
    """The functions of `random`, each as the call that a port makes in its place."""

    def choices(population: Any, weights: Any = None, *, k: int = 1) -> list[Any]:
        p = None if weights is None else np.divide(weights, sum(weights))
        return [population[rng.choice(len(population), p=p)] for _ in range(k)]

    return {
        "random": rng.random,
        "uniform": lambda a, b: rng.uniform(min(a, b), max(a, b)),
        "randint": lambda a, b: rng.integers(a, b + 1),
        "randrange": lambda *bounds: rng.choice(range(*bounds)),
        "choice": rng.choice,
        "choices": choices,
        "sample": lambda population, k: [
            population[at] for at in rng.choice(len(population), k, False)
        ],
        "shuffle": rng.shuffle,
        "gauss": lambda mu=0.0, sigma=1.0: rng.normal(mu, sigma),
        "normalvariate": lambda mu=0.0, sigma=1.0: rng.normal(mu, sigma),
        "expovariate": lambda lambd=1.0: rng.exponential(1 / lambd),
    }


class Lender:
    """The generators that the original makes meanwhile draw by themselves again afterwards."""

    def __init__(self, original: Any, game: type[Game]) -> None:
        self._original, self._lends = original, issubclass(game, CallbackGame)
        self._stream = Stream(np.zeros(4, np.uint64))
        numpys, pythons = _numpys_names(self._stream), _pythons_names(self._stream)
        self._names = {
            np.random.Generator: numpys,
            np.random.RandomState: numpys,
            random.Random: pythons,
        }
        self._twins = {cls: self._twin_class(cls, names) for cls, names in self._names.items()}
        self._is_lending = False

    def _twin_class(self, cls: type, names: dict[str, Any]) -> type:
        """A subclass that draws from the stream while that is lent, and otherwise as before."""

        def method(name: str) -> Any:
            def draw(generator: Any, *arguments: Any, **keywords: Any) -> Any:
                drawing = names[name] if self._is_lending else getattr(super(twin, generator), name)
                return drawing(*arguments, **keywords)

            return draw

        twin: Any = type(cls.__name__, (cls,), {n: method(n) for n in names if hasattr(cls, n)})
        return twin

    def _twin_of(self, generator: Any) -> Any:
        twin = self._twins[type(generator)]
        if isinstance(generator, random.Random):
            (made := twin()).setstate(generator.getstate())
            return made
        return twin(getattr(generator, "bit_generator", None) or generator._bit_generator)

    def _places(self) -> Iterator[tuple[dict[str, Any], str]]:
        """Each dict of attributes or items in the original that has a generator, and its key."""
        level, seen = [self._original], set()
        for _ in range(_DEPTH):
            holders, level = [item for item in level if id(item) not in seen], []
            for holder in holders:
                seen.add(id(holder))
                if isinstance(holder, list | tuple):
                    level += [item for item in holder if not anatomy.is_number(item)]
                elif not anatomy.is_static(holder):
                    parts = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
                    yield from (
                        (parts, k) for k, item in list(parts.items()) if type(item) in self._twins
                    )
                    level += parts.values()

    @contextmanager
    def lending(self, state: np.ndarray | None) -> Iterator[None]:
        with ExitStack() as stack:
            if self._lends and state is not None:
                self._stream.state[:] = state
                self._replace(stack)
            yield

    def _replace(self, stack: ExitStack) -> None:
        from unittest import mock

        def put_back(parts: dict[str, Any], key: str, twin: Any, original: Any) -> None:
            if parts.get(key) is twin:
                parts[key] = original

        for parts, key in self._places():
            twin = self._twin_of(parts[key])
            stack.callback(put_back, parts, key, twin, parts[key])
            parts[key] = twin
        default_rng, (generator, legacy, pythons) = np.random.default_rng, self._twins.values()
        of_numpy: Any = {
            n: f for n, f in _numpys_names(self._stream).items() if hasattr(np.random, n)
        }
        of_numpy["default_rng"] = lambda seed=None: generator(default_rng(seed).bit_generator)
        of_python: Any = _pythons_names(self._stream)
        stack.enter_context(mock.patch.multiple(np.random, RandomState=legacy, **of_numpy))
        stack.enter_context(mock.patch.multiple(random, Random=pythons, **of_python))
        stack.enter_context(mock.patch.object(seeding, "RandomNumberGenerator", generator))
        stack.enter_context(mock.patch.object(self, "_is_lending", True))
