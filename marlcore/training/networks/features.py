"""Where a network's features lie in a batch's frames, and their flat form."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from marlcore.engine.vector_env import VectorEnv
from marlcore.layout.spaces import choices, leaves
from marlcore.layout.trees import tree_get
from marlcore.training.networks.groups import Group, groups_of, outline, space_of
from marlcore.wrappers.flattening import Flattener

_READ_IN_PLACE = frozenset(map(np.dtype, (np.uint8, np.float32, np.float64)))


class Features(ABC):
    """Reads frames as `[frame, slot, width]`, of which the network takes `agents` slots.

    Attributes:
        space: Of one row, before it is flattened.
        width: Of one row.
        agents: How many rows each frame gives.
        first_slot: Where those start.
        names: Whether a one-hot of the agent follows each row.
        source: Readers with the same one return the same array.
    """

    first_slot, agents, names = 0, 1, False
    source: Hashable

    def __init__(self, space: Space) -> None:
        self.space, self._flattener = space, Flattener(space, np.float32)
        self.width = self._flattener.space.shape[0]
        self._leaves = leaves(space)

    @abstractmethod
    def read(self, obs: Any, state: Any) -> np.ndarray:
        """Frames may have any leading axes, which are joined."""

    def _flat(self, values: Any, has_agents: bool) -> np.ndarray:
        """Wide numbers stay float64, as they may have an offset that float32 cannot hold."""
        path, leaf = self._leaves[0]
        first = tree_get(values, path)
        lead = first.shape[: first.ndim - len(leaf.shape)]
        shape = (math.prod(lead[:-1]), lead[-1]) if has_agents else (math.prod(lead), 1)
        if isinstance(self.space, Box):
            dtype = first.dtype if first.dtype in _READ_IN_PLACE else _wide_enough([first])
            return np.ascontiguousarray(first, dtype).reshape(*shape, self.width)
        numbers = [tree_get(values, path) for path, leaf in self._leaves if choices(leaf) is None]
        return self._flattener.write(values, np.empty((*shape, self.width), _wide_enough(numbers)))


def _wide_enough(arrays: Sequence[np.ndarray]) -> np.dtype:
    return np.result_type(np.float32, *(array.dtype for array in arrays))


class Observations(Features):
    """A row for each agent of a group."""

    names = True

    def __init__(self, group: Group) -> None:
        super().__init__(space_of(group.observation))
        self._name, self.agents = group.name if group.is_apart else None, group.size
        self.first_slot, self.source = 0 if group.is_apart else group.start, ("obs", self._name)

    def read(self, obs: Any, state: Any) -> np.ndarray:
        return self._flat(obs if self._name is None else obs[self._name], has_agents=True)


class State(Features):
    """One row for the whole env."""

    source = "state"

    def read(self, obs: Any, state: Any) -> np.ndarray:
        return self._flat(state, has_agents=False)


class AllObservations(Features):
    """One row, with every agent's observation side by side."""

    source = "all"

    def __init__(self, groups: Sequence[Group]) -> None:
        readers = [Observations(group) for group in groups]
        width = sum(reader.width * reader.agents for reader in readers)
        super().__init__(Box(-np.inf, np.inf, (width,)))
        self._readers = list({reader.source: reader for reader in readers}.values())

    def read(self, obs: Any, state: Any) -> np.ndarray:
        parts = [reader.read(obs, state) for reader in self._readers]
        rows = [part.reshape(len(part), 1, part.shape[1] * part.shape[2]) for part in parts]
        return rows[0] if len(rows) == 1 else np.concatenate(rows, 2)


def central_features(env: VectorEnv) -> Features:
    """The env's state, or else all observations."""
    if env.state_space is None:
        return AllObservations(groups_of(env))
    return State(space_of(outline(env.state_space)))
