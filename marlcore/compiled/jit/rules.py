"""The mistakes in a game that its code shows before it runs, with or without Numba."""

from __future__ import annotations

import inspect
import random
from collections.abc import Collection

import numpy as np

from marlcore.compiled.jit.base import GameCodeError
from marlcore.compiled.jit.code import HOOKS, Function, GameCode, is_library, plain_function
from marlcore.validation import unknown_name

_SIGNATURES = {
    "setup": "setup(self, SETTING=DEFAULT, ...)",
    "reset": "reset(self)",
    "step": "step(self, actions, outcome)",
    "observe": "observe(self, frame)",
    "scripted": "scripted(self, actions)",
    "draw": "draw(self)",
}
_UNCHECKED = {
    "flat": "Use .ravel() or .reshape(-1).",
    "ctypes": "Use the array itself.",
    "as_strided": "Use slices.",
    "carray": "Use an array on self.",
}
_ARGUMENT_COUNTS = {"reset": 1, "step": 3, "observe": 2, "scripted": 2, "draw": 1}


def check_methods(cls: type, code: GameCode) -> None:
    """The class has the methods that the Runner calls, and they take what it gives them."""
    for name, signature in _SIGNATURES.items():
        if name not in code.methods:
            if name in ("scripted", "draw"):
                continue
            raise GameCodeError(f"{cls.__name__} needs the method {signature}")
        try:
            if name != "setup":
                inspect.signature(code.methods[name].python).bind(*[None] * _ARGUMENT_COUNTS[name])
        except TypeError:
            defaults = " Its options need defaults." * (name == "reset")
            raise code.methods[name].mistake(None, f"Write it as {signature}.{defaults}") from None
    if own := plain_function(cls.__init__):  # type: ignore[misc]
        raise code.function(own).mistake(None, "A JitGame has no __init__: move this into setup.")


def check_code(code: GameCode, attributes: Collection[str]) -> None:
    """Refuse what would crash, or give results that a seed or a snapshot does not repeat."""
    for function in code.reachable(HOOKS):
        _check_chance(function)
        _check_reach(function, attributes)
        if "super" in function.lines:
            advice = "super() cannot be compiled. Name the class, as in Parent.step(self, ...)."
            raise function.mistake(function.lines["super"], advice)
        if function.python.__name__ in function.outside and function in code.callees(function):
            raise function.mistake(None, RECURSION)
        for name, line in function.assigned.items() if function in code.methods.values() else ():
            if name not in attributes:
                raise function.mistake(line, never_made(name, attributes))
    for function in code.reachable(["observe"]):
        later = "observe may run twice for a frame, or not at all."
        if "rng" in function.read:
            advice = f"{later} Draw the number in step or reset, and keep it on self."
            raise function.mistake(function.read["rng"], advice)
        for name, line in function.assigned.items() if function in code.methods.values() else ():
            raise function.mistake(line, f"{later} Assign self.{name} in step or reset.")


RECURSION = "A compiled function cannot call itself. Use a loop, with an array as its stack."
READ_ONLY = (
    "This array is read-only, as are actions, globals and arrays in tuples. Work on a .copy(), or "
    "make it an attribute of self in setup."
)
_RESULTS = {
    "reset": "reset returns nothing: observe gives the first observation.",
    "step": "step returns only whether the episode is over, as one bool (of an array, take .any() "
    "or .all()). Write rewards into outcome.reward.",
    "observe": "observe returns nothing. Fill frame.obs instead.",
    "scripted": "scripted returns nothing. Fill actions instead.",
}


def wrong_result(hook: str, method: Function) -> GameCodeError:
    return method.mistake(method.returns, _RESULTS[hook])


def never_made(name: str, attributes: Collection[str]) -> str:
    known = unknown_name("attribute", name, attributes)
    return f"setup never made self.{name}; give it a first value there. ({known})"


def _check_reach(function: Function, attributes: Collection[str]) -> None:
    """Refuse what Numba would compile, but out of reach of our checks or of the cache's key."""
    for name, advice in _UNCHECKED.items():
        if name not in attributes and (name in function.read or name in function.outside):
            line = function.read.get(name) or function.lines.get(name)
            raise function.mistake(line, f"Indices cannot be checked through {name}. {advice}")
    for path, value in function.named_values().items():
        is_numbas = type(value).__module__.startswith("numba.")
        if is_numbas and callable(value) and not (plain_function(value) or is_library(value)):
            advice = f"Remove Numba's decorator from {path[-1]}: plain functions are compiled too."
            raise function.mistake(function.lines.get(path[0]), advice)


def _check_chance(function: Function) -> None:
    line = function.lines.get("np.random")
    for name, value in function.outside.items():
        owner = getattr(value, "__self__", value)
        generators = random.Random, np.random.RandomState, np.random.Generator
        if value is random or value is np.random or isinstance(owner, generators):
            line = function.lines.get(name, line)
    if line:
        raise function.mistake(
            line, "Draw from self.rng, which a seed and a snapshot control: self.rng.random()."
        )
