"""Describes a recipe, so that a client can tell whether a server came back with the same one."""

from __future__ import annotations

import dataclasses
import enum
import json
import numbers
from collections.abc import Mapping, Sequence, Set
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from marlcore.python_envs.factories import Recipe


def describe_recipe(recipe: Recipe) -> str:
    """Text that is the same for the same factory and keywords, in any process.

    Plain data counts by its values. Any other object counts by its name or its class alone, as it
    may hold an address or a process id.
    """
    return json.dumps(_plain([recipe.factory, recipe.kwargs, recipe.action_mapper], ()))


def _plain(value: Any, within: tuple[int, ...]) -> Any:
    """`value` as JSON. `within` has the ids of what holds it, which ends a cycle."""
    if isinstance(value, enum.Enum | PurePath | range | bytes):
        return repr(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist(), within)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, numbers.Number):
        return str(value)
    if id(value) in within:
        return "..."
    inner = partial(_plain, within=(*within, id(value)))
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, EnvSpec):
        return inner([value.id, value.kwargs])
    if type(value).__module__.startswith("multiprocessing"):  # what it shares may change
        return type(value).__name__
    if isinstance(value, Mapping):
        return sorted(map(inner, _items(value)), key=repr)
    if isinstance(value, Set):
        return sorted(map(inner, value), key=repr)
    if isinstance(value, Sequence):
        return list(map(inner, value))
    if type(value).__name__ in ("Namespace", "SimpleNamespace"):
        return inner(vars(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = dataclasses.fields(value)
        return inner({field.name: getattr(value, field.name, None) for field in fields})
    name = getattr(value, "__qualname__", None)
    return name if isinstance(name, str) else type(value).__name__


def _items(mapping: Mapping[Any, Any]) -> list[Any]:
    """A lazy config, such as OmegaConf's, raises for a value that it lacks."""
    try:
        return list(mapping.items())
    except Exception:
        return list(mapping)
