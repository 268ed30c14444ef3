"""Gives an env its seed and options in the way that it takes them."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple
from gymnasium.utils import seeding

from marlcore.engine.seeding import DerivedSeed
from marlcore.python_envs.attributes import find_method, layers

_C_INT_LIMIT = 2**31
#: The wrappers of these packages take a seed only to pass it on.
_LIBRARIES = ("gymnasium.", "gym.", "pettingzoo.", "supersuit.", "stable_baselines3.")


def resetter(env: Any) -> Callable[[int | None, Any], Any]:
    """Return `reset(seed, options)` for that env."""
    give_seed = _seed_giver(env)

    def reset_once(seed: int | None, options: Any) -> Any:
        keywords = {} if options is None else {"options": options}
        if seed is not None and give_seed is None:
            keywords["seed"] = int(seed)
        elif seed is not None and give_seed is not None:
            give_seed(int(seed))
        return env.reset(**keywords)

    def reset(seed: int | None, options: Any) -> Any:
        if type(seed) is not DerivedSeed or seed < _C_INT_LIMIT:
            return reset_once(seed, options)
        try:
            return reset_once(seed, options)
        except Exception:  # many simulators take a C int
            return reset_once(seed - _C_INT_LIMIT, options)

    return reset


def _seed_giver(env: Any) -> Callable[[int], Any] | None:
    """None if `reset(seed=)` reaches a layer that uses it; otherwise, another way to seed."""
    method = find_method(env, "seed")
    if method and not _parameters(method):
        method = None  # SMAC's only reports the constructor's
    chain = layers(env)
    for layer in chain:
        parameters = _parameters(layer.reset)
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        if not ("seed" in parameters or takes_any):
            break
        if layer is chain[-1]:
            if "seed" in parameters or not method:
                return None
        elif "seed" in parameters and not _only_passes_on(layer, chain[-1]):
            return None
    if method:
        return method
    if "seed" not in _parameters(chain[-1].reset):
        return lambda seed: None
    if isinstance(chain[-1], gymnasium.Env):  # this is what its reset would do with the seed
        return lambda seed: setattr(chain[-1], "np_random", seeding.np_random(seed)[0])
    return lambda seed: warnings.warn(
        f"{type(layer).__name__}.reset takes no seed, so the env within it gets none",
        RuntimeWarning,
        stacklevel=2,
    )


def _only_passes_on(layer: Any, innermost: Any) -> bool:
    """Whether the seed is still to be followed inward from this wrapper, which takes one."""
    module = str(getattr(layer.reset, "__module__", ""))
    return module.startswith(_LIBRARIES) or "seed" in _parameters(innermost.reset)


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # a compiled function may not tell
        return {"keywords": inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)}


def gym_resetter(env: Any, space: Space) -> Callable[[int | None, Any], tuple[Any, Any]]:
    """Old gym returns no info from a reset, and an observation may itself be a pair."""
    reset = resetter(env)
    pair = isinstance(space, Tuple) and len(space) == 2
    second_keys = set(space[1]) if pair and isinstance(space[1], Dict) else None  # type: ignore[index]

    def reset_with_info(seed: int | None, options: Any) -> tuple[Any, Any]:
        result = reset(seed, options)
        if type(result) is not tuple or len(result) != 2:
            return result, None
        info = result[1][0] if isinstance(result[1], list) and result[1] else result[1]
        is_info = isinstance(info, Mapping) and info.keys() != second_keys
        return result if is_info or result[1] is None else (result, None)

    return reset_with_info
