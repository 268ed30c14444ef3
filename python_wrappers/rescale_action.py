"""`RescaleAction`: act in one range, whatever the bounds of the env's Box."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from marlcore import VectorEnv, VectorWrapper
from marlcore.engine.frames import Frame
from marlcore.engine.vector_env import MOVES_ROWS
from marlcore.layout.spaces import map_leaves, pad_to, space_tree
from marlcore.layout.spec import by_cohort
from marlcore.layout.trees import Path, tree_get
from marlcore.validation import require_number


def _is_continuous(leaf: Space) -> bool:
    return isinstance(leaf, Box) and leaf.dtype.kind == "f"


class RescaleAction(VectorWrapper):
    """Clips each Box of floats in the action to `[low, high]`, and maps that onto the env's bounds.

    Other parts pass as they are. In the padded layout, the bounds are each agent's own.

    Args:
        env: Any batch whose continuous actions are bounded.
        low: What the env's lower bound is called.
        high: Likewise for its upper bound.
    """

    frame_keys = ()

    def __init__(self, env: VectorEnv, low: float = -1.0, high: float = 1.0) -> None:
        super().__init__(env)
        self._low, self._high = require_number("low", low), require_number("high", high)
        if not 0 < self._high - self._low < np.inf:
            raise ValueError(f"low must be below high, and both finite, not {low} and {high}")
        #: The index of each rescaled part of the action -> its bounds, `[2, kind, agent, ...]`.
        self._bounds: dict[int, np.ndarray] = {}
        each = [env.agent_spaces(e) for e in range(env.num_envs if env.layout == "padded" else 1)]
        keys = [tuple((agent, id(pair[1])) for agent, pair in spaces.items()) for spaces in each]
        kinds = dict(zip(keys, each, strict=True))
        self._kind_of_env = np.resize(list(map(list(kinds).index, keys)), env.num_envs)
        for index, part in enumerate(env.action_rules.parts):
            if _is_continuous(part.space):
                self._bounds[index] = np.stack(
                    [self._own_bounds(part, s) for s in kinds.values()], 1
                )
        if not self._bounds:
            raise ValueError(f"there is no Box of floats to rescale in {env.single_action_space}")
        self.single_action_space = by_cohort(
            env.cohorts, [map_leaves(self._rescaled, cohort.action_space) for cohort in env.cohorts]
        )
        self.noop_action = None

    def _own_bounds(self, part: Any, spaces: dict[Any, tuple[Space, Space]]) -> np.ndarray:
        cohort = self.env.cohorts[part.cohort]
        path = part.path if cohort.name is None else part.path[1:]
        boxes = [
            tree_get(space_tree(spaces[agent][1]), path) if agent in spaces else part.space
            for agent in self.env.agents[cohort.slots]
        ]
        shape = part.space.shape
        bounds = np.array([[pad_to(box.low, shape), pad_to(box.high, shape)] for box in boxes])
        if not np.isfinite(bounds).all():
            raise ValueError(f"RescaleAction needs finite bounds, which {part.space} has not")
        return bounds.swapaxes(0, 1)

    def _rescaled(self, path: Path, leaf: Any) -> Space:
        return Box(self._low, self._high, leaf.shape, leaf.dtype) if _is_continuous(leaf) else leaf

    def _bounds_by_row(self, index: int, frame: Frame) -> np.ndarray:
        bounds = self._bounds[index]
        if bounds.shape[1] == 1 and not np.ptp(flat := bounds.reshape(2, -1), axis=1).any():
            return flat[:, 0]  # NumPy is much faster with two numbers than with short rows
        if bounds.shape[1] > 1:
            bounds = bounds[:, self._kind_of_env[self.env_ids]]
        if MOVES_ROWS in self.wrapper_tags and self.layout == "padded":
            envs = np.arange(self.num_envs)[:, None] % bounds.shape[1]
            bounds = bounds[:, envs, frame["order"]]
        return bounds

    def transform_actions(self, actions: Any, frame: Frame) -> Any:
        arrays = self.action_rules.read(actions, self.num_envs)
        for index in self._bounds:
            low, high = self._bounds_by_row(index, frame)
            mapped = arrays[index].clip(self._low, self._high)
            mapped -= self._low
            mapped /= self._high - self._low
            mapped *= high - low
            mapped += low
            arrays[index] = np.minimum(mapped, high, out=mapped)
        return self.action_rules.nest(arrays)

    def scripted_actions(self) -> Any:
        arrays = self.env.action_rules.read(self.env.scripted_actions(), self.num_envs)
        for index in self._bounds:
            low, high = self._bounds_by_row(index, self.acted_frame())
            share = (arrays[index] - low) / np.where(high > low, high - low, 1)
            arrays[index] = self._low + share * (self._high - self._low)
        return self.action_rules.nest(arrays)
