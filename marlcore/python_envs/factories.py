"""From what `vectorize` was given to a recipe for each env that another process can follow."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from marlcore.catalogue import BUILT_IN, PACKAGES, matrix_advice, twin_of
from marlcore.layout.trees import detached
from marlcore.python_envs.time_limits import make_with_limit, require_no_registered_limit
from marlcore.python_envs.unknown_ids import no_original, unknown_id


@dataclass(frozen=True)
class Borrowed:
    """A factory of an env that exists already, and that its owner will close."""

    env: Any

    def __call__(self) -> Any:
        return self.env


@dataclass(frozen=True)
class Recipe:
    factory: Callable[..., Any]
    kwargs: Mapping[str, Any]
    action_mapper: Callable[[Any], Any] | None = None


def recipes_for(
    env: Any,
    num_envs: int | None,
    env_kwargs: Any,
    render_mode: str | None,
    max_episode_steps: int | None,
    protocol: str | None,
) -> list[Recipe]:
    if isinstance(env, list | tuple):
        entries = list(env)
        if len(entries) == 2 and isinstance(env, tuple) and num_envs not in (None, 2):
            raise ValueError("a (factory, action_mapper) pair goes in a list, once for each env")
        if num_envs not in (None, len(entries)):
            raise ValueError(f"num_envs is {num_envs}, but the list has {len(entries)} envs")
    else:
        entries = [env] * (1 if num_envs is None else num_envs)
    each = env_kwargs if isinstance(env_kwargs, list | tuple) else [env_kwargs] * len(entries)
    if len(each) != len(entries):
        raise ValueError(f"there are {len(each)} dicts of env_kwargs for {len(entries)} envs")
    extra = {} if render_mode is None else {"render_mode": render_mode}
    made: dict[tuple[int, int], Recipe] = {}
    for entry, kwargs in zip(entries, each, strict=True):
        if (id(entry), id(kwargs)) in made:
            continue
        if kwargs is not None and not isinstance(kwargs, Mapping):
            raise TypeError(f"env_kwargs must be a dict, or one for each env, not {kwargs!r}")
        is_pair = isinstance(entry, list | tuple)
        if is_pair and (len(entry) != 2 or not callable(entry[1])):
            raise TypeError(f"expected a (factory, action_mapper) pair, not {entry!r}")
        source, mapper = entry if is_pair else (entry, None)
        keywords, found = {**(kwargs or {}), **extra}, _resolve(source, protocol)
        if isinstance(found, EnvSpec):
            found = _from_gymnasium(found, keywords, max_episode_steps)
        made[id(entry), id(kwargs)] = Recipe(found, keywords, mapper)
    return [made[id(entry), id(kwargs)] for entry, kwargs in zip(entries, each, strict=True)]


def _resolve(source: Any, protocol: str | None) -> Callable[..., Any] | EnvSpec:
    if isinstance(source, str):
        return _from_name(source, protocol)
    if isinstance(source, EnvSpec):
        return source
    if hasattr(source, "parallel_env") or not callable(source):
        hint = "its parallel_env" if hasattr(source, "parallel_env") else "`lambda: MyEnv()`"
        raise TypeError(
            f"vectorize needs an id, or a function that makes a new env for each copy, such as "
            f"{hint}; it got {source!r}"
        )
    return source


def _from_name(name: str, protocol: str | None) -> Callable[..., Any] | EnvSpec:
    """A Gymnasium id, a PettingZoo id, `module:id` or `module:factory`."""
    module_name, _, env_id = name.rpartition(":")
    twin = twin_of(env_id)
    if twin and not module_name and env_id not in gymnasium.registry:
        module_name = PACKAGES.get(twin, "")
    try:
        module = importlib.import_module(module_name) if module_name else None
    except ModuleNotFoundError as error:
        if twin:
            raise no_original(env_id, f"{error.name} is not installed") from error
        if advice := matrix_advice(env_id):
            raise ValueError(f"{error.name} is not installed. {advice}") from error
        raise
    if env_id in gymnasium.registry:
        return gymnasium.spec(env_id)
    if module is not None and hasattr(module, env_id.partition(".")[0]):
        return _resolve(pkgutil.resolve_name(name), protocol)
    known = list(gymnasium.registry)
    if importlib.util.find_spec("pettingzoo"):
        zoo = importlib.import_module("pettingzoo")
        for kind in [protocol] if protocol in ("aec", "parallel") else ["parallel", "aec"]:
            known += (registry := getattr(zoo, f"{kind}_registry", {}))
            if registry:
                with contextlib.suppress(zoo.env_registry.exceptions.PettingZooRegistryError):
                    spec = zoo.spec(kind, env_id)
                    return replace(spec, entry_point=shippable_entry_point(spec.entry_point)).make
    if name in BUILT_IN:
        raise ValueError(f"{name!r} is a compiled game: use marlcore.make({name!r})")
    raise unknown_id(name, known)


def _from_gymnasium(
    spec: EnvSpec, keywords: Mapping[str, Any], max_episode_steps: int | None
) -> Callable[..., Any]:
    spec = replace(spec, entry_point=shippable_entry_point(spec.entry_point))
    if max_episode_steps is not None:  # the batch's limit replaces it, also by a longer one
        return partial(make_with_limit, replace(spec, max_episode_steps=None), max_episode_steps)
    if keywords.get("max_episode_steps") is not None:
        return partial(make_with_limit, spec, keywords["max_episode_steps"])
    require_no_registered_limit(spec, keywords)
    return partial(gymnasium.make, spec)


def shippable_entry_point(entry_point: Any) -> Any:
    """A worker's __main__ is not the caller's, so a class from there must travel itself."""
    if isinstance(entry_point, str) and entry_point.startswith("__main__:"):
        return pkgutil.resolve_name(entry_point)
    return entry_point


def follow(recipe: Recipe) -> Any:
    """Make the env, with its own copy of the containers and arrays among its keywords."""
    return recipe.factory(**detached(dict(recipe.kwargs)))
