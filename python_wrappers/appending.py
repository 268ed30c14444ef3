"""`AgentId` and `LastAction`, which add a vector to each agent's observation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from marlcore import VectorEnv, VectorWrapper
from marlcore._ext.wrappers.observations import join_rows
from marlcore.toolkit import MOVES_ROWS, Frame, by_cohort, leaves, tree_map
from marlcore.wrappers.common import add_part, require_arrays, require_fixed_rows, with_part
from marlcore.wrappers.flattening import Flattener


class _Appending(VectorWrapper):
    """Appends to an observation that is a flat Box, and adds the key `_key` to any other."""

    rowwise = True
    _key: str

    def _declare(self, extras: Sequence[Box]) -> None:
        """`extras` has the space of what is added, for each cohort."""
        spaces: list[Space] = []
        for cohort, extra in zip(self.env.cohorts, extras, strict=True):
            own = cohort.observation_space
            if isinstance(own, Box) and len(own.shape) == 1:
                low, high = (
                    np.concatenate([own.low, extra.low]),
                    np.concatenate([own.high, extra.high]),
                )
                spaces.append(Box(low, high, dtype=low.dtype))
            else:
                spaces.append(with_part(own, self._key, extra))
        self.single_observation_space = by_cohort(self.env.cohorts, spaces)

    def _append(self, frame: Frame, extras: Sequence[np.ndarray]) -> Frame:
        """Each of `extras` is `[env, agent, width]`, or `[agent, width]` for all envs."""
        observations: list[Any] = []
        for cohort, extra in zip(self.cohorts, extras, strict=True):
            obs, space = cohort.pick(frame["obs"]), cohort.observation_space
            lead = len(frame["alive"]), cohort.size
            if isinstance(space, Box):
                out = self.new_array((*lead, *space.shape), space.dtype)
                observations.append(join_rows(obs, extra, out))
            else:
                own = np.broadcast_to(extra, (*lead, extra.shape[-1])).copy()
                observations.append(add_part(obs, self._key, own))
        return {**frame, "obs": by_cohort(self.cohorts, observations)}


def _dtype_beside(space: Space) -> Any:
    """A one-hot takes the dtype of the flat Box that it is appended to."""
    return space.dtype if isinstance(space, Box) and len(space.shape) == 1 else np.float32


class AgentId(_Appending):
    """Adds each agent's slot, one-hot over all of the batch's agents. The dead keep theirs.

    It is appended to a flat Box. Any other observation gains the key `"agent_id"`, and one that is
    not a Dict moves under `"observation"`.
    """

    _key = "agent_id"

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        count, dtypes = env.num_agents, [_dtype_beside(c.observation_space) for c in env.cohorts]
        self._declare([Box(0, 1, (count,), dtype) for dtype in dtypes])
        self._one_hots = [np.eye(count, dtype=dtype) for dtype in dtypes]

    def transform_frame(self, frame: Frame) -> Frame:
        pairs = zip(self.cohorts, self._one_hots, strict=True)
        if MOVES_ROWS in self.wrapper_tags:
            return self._append(frame, [rows[frame["order"][:, c.slots]] for c, rows in pairs])
        return self._append(frame, [rows[cohort.slots] for cohort, rows in pairs])


class LastAction(_Appending):
    """Adds the action that each agent took on the step before: one-hot, and a Box as it is.

    It is zero at a start, and for an agent that did not act. It is appended to a flat Box. Any
    other observation gains the key `"last_action"`, and one that is not a Dict moves under
    `"observation"`.
    """

    _key = "last_action"
    frame_keys = ()
    per_env_state = ("_last", "_sent", "_acted")
    copies_actions = False

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        require_fixed_rows(env, "LastAction")
        self._flatteners, extras = [], []
        for cohort in env.cohorts:
            require_arrays(cohort.action_space, "LastAction")
            boxes = [leaf.dtype for _, leaf in leaves(cohort.action_space) if isinstance(leaf, Box)]
            dtype = np.result_type(_dtype_beside(cohort.observation_space), *boxes)
            self._flatteners.append(Flattener(cohort.action_space, dtype))
            flat, zero = self._flatteners[-1].space, dtype.type(0)
            low, high = np.minimum(flat.low, zero), np.maximum(flat.high, zero)
            if dtype.kind == "f" and boxes:  # a Box action passes unclipped
                low, high = np.full_like(low, -np.inf), np.full_like(high, np.inf)
            extras.append(Box(low, high, dtype=dtype.type))
        self._declare(extras)
        self._last = tuple(
            np.zeros((env.num_envs, cohort.size, *extra.shape), extra.dtype)
            for cohort, extra in zip(env.cohorts, extras, strict=True)
        )
        #: The actions of the step that is under way, as arrays, and who took them.
        self._sent = tuple(
            np.zeros((env.num_envs, *part.leaf.shape), part.leaf.dtype)
            for part in env.action_rules.parts
        )
        self._acted = np.zeros((env.num_envs, env.num_agents), bool)

    def transform_actions(self, actions: Any, frame: Frame) -> Any:
        active, masks = self.who_acts()
        self.action_rules.store(actions, self._sent, active, masks, self.illegal_policy)
        self._acted[:] = active
        return actions

    def remember(self, frame: Frame, rows: np.ndarray) -> None:
        sent, envs = self.action_rules.nest(self._sent), rows.nonzero()[0]
        is_whole = len(envs) == self.num_envs

        def own(array: np.ndarray) -> np.ndarray:
            return array if is_whole else array.take(envs, 0)

        idle = ~own(self._acted)
        idle[(own(frame["episode_step"]) == 0).nonzero()] = True
        for cohort, flattener, last in zip(self.cohorts, self._flatteners, self._last, strict=True):
            flat = flattener.write(tree_map(own, cohort.pick(sent)), own(last))
            flat.reshape(-1, flat.shape[2])[np.flatnonzero(idle[:, cohort.slots])] = 0
            if not is_whole:
                last[envs] = flat

    def transform_frame(self, frame: Frame) -> Frame:
        is_whole = len(self.frame_rows) == self.num_envs
        return self._append(frame, [a if is_whole else a[self.frame_rows] for a in self._last])
