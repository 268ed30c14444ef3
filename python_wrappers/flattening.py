"""`FlattenObservation`, and the flat form of any space's values."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from numpy.typing import DTypeLike

from marlcore import VectorEnv, VectorWrapper
from marlcore._ext.wrappers.observations import write_choices
from marlcore.engine.frames import Frame
from marlcore.layout.spaces import choices, leaves
from marlcore.layout.spec import by_cohort
from marlcore.layout.trees import tree_get
from marlcore.wrappers.common import require_arrays


class Flattener:
    """Lays a space's values end to end as `gymnasium.spaces.flatten` does, for a whole batch.

    Attributes:
        space: The flat Box. Each Discrete or MultiDiscrete choice is one-hot in it.
    """

    def __init__(self, space: Space, dtype: DTypeLike) -> None:
        found = [(path, leaf, choices(leaf)) for path, leaf in leaves(space)]
        bounds: list[Any] = [np.zeros((2, 0))]
        for _, leaf, parts in found:
            if isinstance(leaf, Box):
                bounds.append([leaf.low.ravel(), leaf.high.ravel()])
            else:
                width = np.prod(leaf.shape) if parts is None else parts[1].sum()
                bounds.append([np.zeros(width), np.ones(width)])
        kind: np.dtype[Any] = np.dtype(dtype)
        if kind.kind not in "biuf":
            raise TypeError(f"dtype must be of numbers, not {kind}")
        low, high = np.concatenate(bounds, axis=1)
        with np.errstate(all="ignore"):
            narrow = low.astype(kind), high.astype(kind)
        has_floats = any(leaf.dtype.kind == "f" for _, leaf, _ in found)
        if kind.kind != "f" and (has_floats or not np.array_equal(narrow, (low, high))):
            raise ValueError(f"the values of {space} do not fit the dtype {kind}")
        self.space = Box(*narrow, dtype=kind.type)
        #: Each leaf's path and columns, and the least value and the count of each of its choices.
        self._plan, start = [], 0
        for (path, _, parts), (lows, _) in zip(found, bounds[1:], strict=True):
            table = parts and np.stack(parts, -1).reshape(-1, 2).astype(np.int64)
            self._plan.append((path, start, start := start + len(lows), table))

    def write(self, values: Any, out: np.ndarray, envs: np.ndarray | None = None) -> np.ndarray:
        """Fill `out`, `[env, agent, width]`, from a tree of `[env, agent, ...]` arrays.

        `envs`, bool `[env]`, limits it to those rows.
        """
        for path, start, stop, parts in self._plan:
            array = tree_get(values, path)
            if parts is not None:
                write_choices(out, start, array, parts, envs)
            else:
                rows = ... if envs is None or envs.all() else envs
                out[:, :, start:stop][rows] = array.reshape(*out.shape[:2], stop - start)[rows]
        return out


class FlattenObservation(VectorWrapper):
    """Each agent's observation becomes one vector, as `gymnasium.spaces.flatten` makes it.

    Args:
        env: Any batch.
        dtype: Of the vector. One that would change the values is refused, but floats may round.
    """

    rowwise = True

    def __init__(self, env: VectorEnv, dtype: DTypeLike = np.float32) -> None:
        super().__init__(env)
        for cohort in env.cohorts:
            require_arrays(cohort.observation_space, "FlattenObservation")
        self._flatteners = [Flattener(cohort.observation_space, dtype) for cohort in env.cohorts]
        self.single_observation_space = by_cohort(env.cohorts, [f.space for f in self._flatteners])

    def transform_frame(self, frame: Frame) -> Frame:
        flat = []
        for cohort, flattener in zip(self.env.cohorts, self._flatteners, strict=True):
            obs, space = cohort.pick(frame["obs"]), flattener.space
            shape = (len(frame["alive"]), cohort.size, *space.shape)
            if isinstance(cohort.observation_space, Box):
                flat.append(obs.reshape(shape).astype(space.dtype, copy=False))
            else:
                flat.append(flattener.write(obs, self.new_array(shape, space.dtype)))
        return {**frame, "obs": by_cohort(self.env.cohorts, flat)}
