"""Gym-style multi-agent envs keep the agents inside their spaces; this takes them out."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


def agent_count(space: Space) -> int | None:
    """How many agents `space` would hold, were it a joint space."""
    if isinstance(space, Tuple):
        return len(space)
    if isinstance(space, Dict):
        counts = {agent_count(child) for child in space.values()}
        return counts.pop() if len(counts) == 1 else None
    return space.shape[0] if space.shape else None


def agent_space(space: Any, slot: int) -> Space:
    if isinstance(space, Tuple):
        return space[slot]
    if isinstance(space, Dict):
        return Dict([(key, agent_space(child, slot)) for key, child in space.items()])
    if isinstance(space, Box):
        return Box(space.low[slot, ...], space.high[slot, ...], space.shape[1:], space.dtype)
    if isinstance(space, MultiBinary):
        shape = space.shape[1:]
        return MultiBinary(shape[0] if len(shape) == 1 else shape) if shape else Discrete(2)
    if space.nvec.ndim == 1:
        return Discrete(space.nvec[slot], start=space.start[slot])
    return MultiDiscrete(space.nvec[slot], dtype=space.dtype, start=space.start[slot])


def split_value(space: Space, count: int, value: Any, name: str = "obs") -> list[Any]:
    """Each agent's part of a joint observation."""
    if isinstance(space, Dict):
        if missing := [key for key in space if key not in value]:
            raise ValueError(f"{name} has no part {missing[0]!r}, but its space is {space}")
        parts = [split_value(space[key], count, value[key], f"{name}[{key!r}]") for key in space]
        return [dict(zip(space, own, strict=True)) for own in zip(*parts, strict=True)]
    if len(value) != count:
        raise ValueError(f"{name} has {len(value)} entries for {count} agents")
    return list(value)


def join_values(space: Space, values: list[Any], as_list: bool = False) -> Any:
    """The joint action, as the space's `sample` gives it: a list only for a list of spaces."""
    if isinstance(space, Dict):
        return {key: join_values(space[key], [value[key] for value in values]) for key in space}
    if isinstance(space, Tuple):
        return values if as_list else tuple(values)
    return np.array(values, space.dtype)
