"""What several wrappers need: finding agents, groups and inner wrappers, and moving any rows."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from marlcore import VectorEnv, VectorWrapper
from marlcore.toolkit import unknown_name
from marlcore.toolkit.sources import Concatenation

Wrapper = TypeVar("Wrapper", bound=VectorWrapper)

#: Frame keys whose second axis is never the agent, whatever its length.
BY_ENV = ("state", "episode_step", "in_prep_phase", "num_alive")


def find_wrapper(env: VectorEnv, kind: type[Wrapper]) -> Wrapper | None:
    while isinstance(env, VectorWrapper):
        if isinstance(env, kind):
            return env
        env = env.env
    return None


def is_under(env: VectorEnv, kind: type[VectorWrapper]) -> bool:
    """Whether a wrapper of that kind is at or within `env`, behind a `concat` too."""
    while isinstance(env, VectorWrapper) and not isinstance(env, kind):
        env = env.env
    if isinstance(env, Concatenation):
        return any(is_under(member, kind) for member in env._members)
    return isinstance(env, kind)


def group_slots(env: VectorEnv, group: str) -> slice:
    if group not in env.groups:
        raise ValueError(unknown_name("group", group, env.groups))
    return env.groups[group]


def select_agents(entries: dict[Any, Any], keep: Any) -> dict[Any, Any]:
    """An env's own info with `keep(array)` applied to every array that is by agent."""
    result = dict(entries)
    for key, value in entries.items():
        present = entries.get(f"_{key}")
        if isinstance(value, dict):
            result[key] = select_agents(value, keep)
        elif present is not None and present.ndim == 2:
            result[key] = keep(value)
        if present is not None and present.ndim == 2:
            result[f"_{key}"] = keep(present)
    return result


def take_rows(array: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`array[env, order[env]]`, for object arrays too."""
    return array[np.arange(len(array))[:, None], order]
