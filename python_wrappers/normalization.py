"""`NormalizeObservation` and `NormalizeReward`, by running statistics of the living alone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from marlcore import VectorEnv, VectorWrapper
from marlcore._ext.trees import with_leaf
from marlcore._ext.wrappers.observations import EPSILON, Standardized, add_samples
from marlcore._ext.wrappers.plans import written
from marlcore._ext.wrappers.rows import discount
from marlcore.engine.frames import Frame, Outcome
from marlcore.engine.vector_env import SCALES_REWARDS
from marlcore.layout.spaces import map_leaves
from marlcore.layout.spec import by_cohort
from marlcore.layout.trees import Path, path_name, tree_get, tree_items
from marlcore.validation import require_number
from marlcore.wrappers.common import Planning, find_wrapper, require_fixed_rows

#: `count`, `mean` and `var`, in float64. Before any sample they are 0, 0 and 1.
Moments = dict[str, np.ndarray]
_FLOAT = np.dtype(np.float32)


def _no_samples(shape: tuple[int, ...]) -> Moments:
    return {"count": np.zeros(()), "mean": np.zeros(shape), "var": np.ones(shape)}


def _add_samples(
    moments: Moments, values: np.ndarray, alive: Any, first_slot: int, envs: np.ndarray, name: str
) -> None:
    """Update `moments` in place with the living rows of those envs."""
    count, mean, var = moments["count"], moments["mean"], moments["var"]
    if not add_samples(values, alive, first_slot, envs, count, mean, var):
        raise ValueError(f"{name} is not finite, and would spoil the running statistics for good")


@cache
def _is_wide(dtype: np.dtype) -> bool:
    """Whether float32, in which the kernels work, could round such values."""
    return not np.can_cast(dtype, np.float32)


def _deviations(values: np.ndarray, center: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Subtract in float64, and only then round into `out`."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.subtract(values, center, out=out, dtype=np.float64)


class _Normalizing(VectorWrapper):
    """Keeps moments by name. A batch and its parts share them, and the `training` switch.

    `training` and `statistics` also reach a normaliser of the other kind further in, so that one
    assignment freezes or loads a whole pipeline.
    """

    shared_state = ("_moments",)
    _moments: dict[str, Moments]

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._training = [True]

    @property
    def training(self) -> bool:
        """Set it to False to freeze the statistics, as for an evaluation."""
        return self._training[0]

    @training.setter
    def training(self, value: bool) -> None:
        self._training[0] = bool(value)
        if hasattr(self.env, "training"):
            self.env.training = value

    @property
    def statistics(self) -> dict[str, np.ndarray]:
        """A copy, as arrays such as `"obs.mean"`. Save it with `np.savez`, and assign it again."""
        return {name: array.copy() for name, array in self._named_arrays().items()}

    @statistics.setter
    def statistics(self, given: Mapping[str, Any]) -> None:
        live = self._named_arrays()
        if not isinstance(given, Mapping) or given.keys() != live.keys():
            found = list(given) if isinstance(given, Mapping) else given
            raise ValueError(f"statistics must have the keys {list(live)}, not {found!r:.200}")
        arrays = {name: np.asarray(given[name], np.float64) for name in live}
        for name, array in arrays.items():
            if array.shape != live[name].shape:
                raise ValueError(
                    f"{name} must have the shape {live[name].shape}, not {array.shape}"
                )
            if not np.isfinite(array).all() or (not name.endswith("mean") and (array < 0).any()):
                raise ValueError(f"{name} holds a value that is negative or not finite")
        for name, array in arrays.items():
            live[name][...] = array

    def _inner_normalizers(self) -> Iterator[_Normalizing]:
        inner = find_wrapper(self.env, _Normalizing)
        while inner:
            yield inner
            inner = find_wrapper(inner.env, _Normalizing)

    def _named_arrays(self) -> dict[str, np.ndarray]:
        """Of two normalisers of one kind, the outer has the names."""
        layers = reversed([self, *self._inner_normalizers()])
        return {".".join(path): a for layer in layers for path, a in tree_items(layer._moments)}


class NormalizeObservation(_Normalizing, Planning):
    """Standardises each Box of the observations and of the state, into float32.

    The statistics are of each feature, over the living agents of each cohort and each frame once.
    Blank rows stay zero. Discrete and bool parts, and one named `action_mask`, pass as they are.

    Args:
        env: Any batch.
        clip: The largest size of a result.
    """

    def __init__(self, env: VectorEnv, clip: float = 10.0) -> None:
        super().__init__(env)
        self._clip = require_number("clip", clip, low=EPSILON)
        self._moments = {}
        #: Each normalised array's name, where it is in a frame, and its agents or None.
        self._places: list[tuple[str, Path, slice | None]] = []
        spaces = []
        for cohort in env.cohorts:
            root = ("obs",) if cohort.name is None else ("obs", cohort.name)
            spaces.append(self._adopt(cohort.observation_space, root, cohort.slots))
        self.single_observation_space = by_cohort(env.cohorts, spaces)
        if env.state_space is not None:
            self.state_space = self._adopt(env.state_space, ("state",), None)
        if not self._moments:
            raise ValueError(f"there is no Box to normalise in {env.single_observation_space}")

    def _adopt(self, space: Space, root: Path, slots: slice | None) -> Space:
        def adopt(path: Path, leaf: Any) -> Space:
            if not isinstance(leaf, Box) or leaf.dtype == bool or path[-1:] == ("action_mask",):
                return leaf
            name = path_name(root[0], (*root[1:], *path))
            self._moments[name] = _no_samples(leaf.shape)
            self._places.append((name, (*root, *path), slots))
            return Box(-self._clip, self._clip, leaf.shape, np.float32)

        return map_leaves(adopt, space)

    def snapshot_settings(self) -> dict[str, Any]:
        return {"clip": str(self._clip)}

    def remember(self, frame: Frame, rows: np.ndarray) -> None:
        for name, path, slots in self._places if self.training else ():
            values, moments = tree_get(frame, path), self._moments[name]
            alive, first_slot = (frame["alive"], slots.start) if slots else (None, 0)
            if not _is_wide(values.dtype):
                _add_samples(moments, values, alive, first_slot, rows, name)
            elif (counted := frame["alive"][:, slots] & rows[:, None] if slots else rows).any():
                values, first = (
                    np.asarray(values),
                    np.unravel_index(counted.argmax(), counted.shape),
                )
                center = moments["mean"] if moments["count"] else values[first]
                around = {**moments, "mean": np.zeros_like(moments["mean"])}
                near = _deviations(values, center, self.new_array(values.shape, np.float32))
                _add_samples(around, near, alive, first_slot, rows, name)
                moments["mean"][...] = center + around["mean"]

    def _plan_frame(self, frame: Frame) -> Frame:
        for name, path, slots in self._places:
            values, moments = tree_get(frame, path), self._moments[name]
            shown, first_slot = (frame["alive"], slots.start) if slots else (None, 0)
            mean = moments["mean"]
            if _is_wide(values.dtype):
                given, mean = np.asarray(values), np.zeros_like(mean)
                values = _deviations(given, moments["mean"], self.new_array(given.shape, _FLOAT))
                if slots:  # a blank row is no longer zero, and another may have become so
                    shown, first_slot = frame["alive"][:, slots].copy(), 0
                    dead = ~shown
                    shown[dead] = given[dead].any(tuple(range(1, 1 + mean.ndim)))
                    values[~shown] = 0
            plan = Standardized(values, shown, first_slot, mean, moments["var"], self._clip)
            frame = with_leaf(frame, path, plan if slots else written(plan, self._recycler))
        return frame


class NormalizeReward(_Normalizing):
    """Divides rewards by the standard deviation of the living agents' discounted returns.

    One scale serves all agents, so a team reward stays shared and a zero sum stays zero.
    `episode_return` stays in the env's own units.

    Args:
        env: Any batch whose agents keep their rows.
        gamma: The discount.
    """

    frame_keys = ("alive", "episode_step")
    per_env_state = ("_discounted",)
    added_tags = (SCALES_REWARDS,)
    keeps_returns = True

    def __init__(self, env: VectorEnv, gamma: float = 0.99) -> None:
        super().__init__(env)
        require_fixed_rows(env, "NormalizeReward")
        self._gamma = require_number("gamma", gamma, 0, 1)
        self._moments = {"return": _no_samples(())}
        self._discounted = np.zeros((env.num_envs, env.num_agents))

    def snapshot_settings(self) -> dict[str, Any]:
        return {"gamma": self._gamma}

    def transform_outcome(self, outcome: Outcome, previous_frame: Frame) -> Outcome:
        moments, valid = self._moments["return"], outcome["valid"]
        steps, counted = previous_frame["episode_step"], previous_frame["alive"]
        discount(self._discounted, outcome["reward"], valid, steps, self._gamma)
        if self.training:
            _add_samples(moments, self._discounted, counted, 0, valid, "a reward")
        # Until the returns have varied at all, there is no scale to divide by.
        var = float(moments["var"])
        scale = math.sqrt(var + EPSILON) if var > EPSILON else 1
        return {**outcome, "reward": outcome["reward"] / np.float32(scale)}
