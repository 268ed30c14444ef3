"""A batch's groups and spaces, in the form in which a checkpoint keeps them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from marlcore.engine.vector_env import VectorEnv


@dataclass(frozen=True)
class Group:
    """A group's slots, from `start` to `stop`, and the outlines of one agent's spaces.

    With `is_apart`, as in the grouped layout, it has arrays of its own under its name.
    """

    name: str
    start: int
    stop: int
    observation: list[Any]
    action: list[Any]
    is_apart: bool

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def slots(self) -> slice:
        return slice(self.start, self.stop)

    def is_like(self, other: Group) -> bool:
        """Whether one network fits both."""
        ours, theirs = ((g.size, g.observation, g.action) for g in (self, other))
        return ours == theirs

    def mask_in(self, masks: Any) -> np.ndarray | None:
        """This group's `[..., agent, option]`, from a frame's `action_mask`."""
        if masks is None:
            return None
        return masks.get(self.name) if self.is_apart else masks[..., self.slots, :]

    def __str__(self) -> str:
        observation = self.observation
        seen = f"Box{tuple(observation[1])}" if observation[0] == "Box" else space_of(observation)
        agents = f"{self.size} agent{'s' * (self.size > 1)}"
        return f"{self.name!r} ({agents}, observing {seen} and acting in {space_of(self.action)})"


def groups_of(env: VectorEnv) -> list[Group]:
    groups = []
    for name, slots in env.groups.items():
        (cohort,) = [c for c in env.cohorts if c.slots.start <= slots.start < c.slots.stop]
        spaces = outline(cohort.observation_space), outline(cohort.action_space, bounds=True)
        groups.append(Group(name, slots.start, slots.stop, *spaces, env.layout == "grouped"))
    return groups


def outline(space: Space, bounds: bool = False) -> list[Any]:
    """Describe, as JSON values, what a network depends on. Only actions need their `bounds`."""
    match space:
        case Dict():
            return ["Dict", [[key, outline(child, bounds)] for key, child in space.items()]]
        case Tuple():
            return ["Tuple", [outline(child, bounds) for child in space]]
        case Box() if bounds:
            return [
                "Box",
                list(space.shape),
                space.dtype.name,
                space.low.tolist(),
                space.high.tolist(),
            ]
        case Box() | MultiBinary() if not bounds:
            return ["Box", list(space.shape), "float32", -math.inf, math.inf]
        case MultiBinary():
            return ["MultiBinary", list(space.shape)]
        case Discrete():
            return ["Discrete", int(space.n), int(space.start)]
        case MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist()]
    raise ValueError(f"the trainer has no network for {space}; wrap the batch to give it arrays")


def space_of(description: list[Any]) -> Space:
    """The inverse of `outline`."""
    match description:
        case ["Dict", pairs]:
            return Dict([(key, space_of(child)) for key, child in pairs])
        case ["Tuple", children]:
            return Tuple(map(space_of, children))
        case ["Box", shape, dtype, low, high]:
            low, high = (np.broadcast_to(np.array(end, dtype), shape) for end in (low, high))
            return Box(low.copy(), high.copy(), shape, np.dtype(dtype).type)
        case ["MultiBinary", shape]:
            return MultiBinary(shape)
        case ["Discrete", count, start]:
            return Discrete(count, start=start)
        case ["MultiDiscrete", counts, start]:
            return MultiDiscrete(counts, start=start)
    raise ValueError(f"{description!r:.80} describes no space")
