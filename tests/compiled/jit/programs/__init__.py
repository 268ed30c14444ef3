"""Small functions of an int, which must mean the same compiled and as Python."""

import dataclasses
import enum
import math
from collections import deque

import numpy as np
from gymnasium.spaces import Box, Discrete

import marlcore
from marlcore.errors import EnvError
from marlcore.games import JitGame, Spec


def programs_of(module):
    """Its functions whose one parameter is `n`."""
    defined = [f for f in vars(module).values() if getattr(f, "__module__", 0) == module.__name__]
    return [f for f in defined if hasattr(f, "__code__") and f.__code__.co_varnames[:1] == ("n",)]


def game_of(function):
    class Program(JitGame):
        def setup(self):
            self.result = None
            return Spec(["a"], Box(0, 1, (1,)), Discrete(2))

        def reset(self, n=0):
            self.result = function(n)

        def step(self, actions, outcome):
            pass

        def observe(self, frame):
            pass

    return Program


def plain(value):
    """A form that compares by class, order and value. Floats keep six digits."""
    if isinstance(value, enum.Enum | str | None):
        return value
    if isinstance(value, np.ndarray):
        return value.dtype.kind.replace("u", "i"), value.shape, plain(value.tolist())
    if isinstance(value, int | float | np.number | np.bool_):
        is_whole = math.isfinite(value) and value == int(value)
        is_int = not isinstance(value, float | np.floating)
        return (
            int(value)
            if is_int or (is_whole and abs(value) < 1e6)
            else float(f"{value:.6g}")
            if value == value
            else "nan"
        )
    if isinstance(value, dict):
        return type(value), plain(list(value.items()))
    if isinstance(value, list | tuple | set | frozenset | deque):
        return type(value).__name__, [plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        return type(value), [plain(getattr(value, f.name)) for f in dataclasses.fields(value)]
    return (
        (type(value), plain(dict(sorted(vars(value).items()))))
        if hasattr(value, "__dict__")
        else value
    )


def first_difference(ours, theirs, path="result"):
    if isinstance(ours, tuple | list) and type(ours) is type(theirs) and len(ours) == len(theirs):
        pairs = enumerate(zip(ours, theirs, strict=True))
        found = (
            first_difference(*pair, path + f"[{at}]" * isinstance(ours, list)) for at, pair in pairs
        )
        return next(filter(None, found), "")
    return "" if ours == theirs else f"{path} is {ours}, and in Python {theirs}"


def assert_means_the_same(function, inputs=(0, 1, 2, 3, 5, 8, 13), compiled=None):
    """It returns what Python does, or raises the same class of error."""
    with marlcore.make(game_of(compiled or function)) as env:
        for n in inputs:
            try:
                expected = plain(function(n))
            except Exception as error:
                expected = type(error)
            try:
                env.reset(options={"n": n})
                found, why = plain(env.get_attr("result")[0]), ""
            except EnvError as error:
                found, why = type(error.__cause__), error
            assert not (difference := first_difference(found, expected)), (
                f"{n=}: {difference} {why}"
            )
