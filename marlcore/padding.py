"""Batches that differ in agents and sizes, padded until `concat` can join them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from marlcore.engine.frames import Frame, Outcome, map_agents
from marlcore.engine.vector_env import MOVES_ROWS, VectorEnv
from marlcore.layout.spaces import idle_mask, mask_parts, mask_positions, space_tree
from marlcore.layout.spec import (
    Spec,
    arrange,
    by_cohort,
    cohort_masks,
    enclosing_spec,
    group_slices,
)
from marlcore.layout.trees import tree_map
from marlcore.wrapper import VectorWrapper


def pad_alike(batches: Sequence[VectorEnv]) -> list[VectorEnv]:
    """Wrap each batch so that all have the same agents and spaces, in the padded layout."""
    if any(MOVES_ROWS in batch.wrapper_tags for batch in batches):
        raise ValueError("put AliveFirst around the padded concat, not inside it")
    specs = list(map(_spec_of, batches))
    joint = enclosing_spec(specs)
    (cohort,) = arrange(joint)
    widths = {tuple(mask_parts(space)) for spec in specs for space in spec.action_spaces}
    masks = bool(mask_parts(cohort.action_space)) and (
        len(widths) > 1 or any(batch.has_action_masks for batch in batches)
    )
    turn_based = any(batch.turn_based for batch in batches)
    return [Padded(batch, joint, masks, turn_based) for batch in batches]


def _spec_of(batch: VectorEnv) -> Spec:
    observations, actions = zip(*VectorEnv.agent_spaces(batch).values(), strict=True)
    return Spec(
        batch.agents, list(observations), list(actions), batch.state_space, groups=batch.groups
    )


class Padded(VectorWrapper):
    """Shows a batch with the agents and spaces of `joint`, which enclose its own."""

    frame_keys = ()
    rowwise = keeps_returns = True

    def __init__(self, env: VectorEnv, joint: Spec, masks: bool, turn_based: bool) -> None:
        super().__init__(env)
        (self._joint,) = arrange(joint)
        self.agents, self.groups, self.layout = list(joint.agents), group_slices(joint), "padded"
        self.single_observation_space = self._joint.observation_space
        self.single_action_space = self._joint.action_space
        self.state_space = joint.state_space
        self.has_action_masks, self.turn_based = masks, turn_based
        if env.layout == "grouped" or env.single_action_space != self.single_action_space:
            self.noop_action = env.noop_action if isinstance(env.noop_action, int) else None
        self._slots = np.array([self.agents.index(agent) for agent in env.agents])
        self._idle = idle_mask(self.single_action_space)
        self._mask_places = [
            mask_positions(cohort.action_space, self.single_action_space) for cohort in env.cohorts
        ]

    def agent_spaces(self, env: int = 0) -> dict[Hashable, tuple[Space, Space]]:
        return self.env.agent_spaces(env)

    def running_returns(self) -> np.ndarray:
        return self._spread(self.env.running_returns())

    def scripted_actions(self) -> Any:
        return self._padded(self.env.scripted_actions(), space_tree(self.single_action_space))

    def transform_actions(self, actions: Any, frame: Frame) -> Any:
        if self.illegal_policy == "replace":  # so that a padding action is replaced too
            actions = self.action_rules.checked(actions, *self.who_acts(), "replace")

        def own_part(leaf: Any, array: Any, slots: np.ndarray) -> np.ndarray:
            return array[:, slots, *map(slice, leaf.shape or ())]

        return by_cohort(
            self.env.cohorts,
            [
                tree_map(
                    lambda leaf, array, c=cohort: own_part(leaf, array, self._slots[c.slots]),
                    space_tree(cohort.action_space),
                    actions,
                )
                for cohort in self.env.cohorts
            ],
        )

    def transform_outcome(self, outcome: Outcome, previous_frame: Frame) -> Outcome:
        return map_agents(self.env, outcome, self._spread, self._padded)

    def transform_frame(self, frame: Frame) -> Frame:
        obs, masks, state = (frame.pop(key, None) for key in ("obs", "action_mask", "state"))
        padded = map_agents(self.env, frame, self._spread, self._padded)
        padded["obs"] = self._padded(obs, space_tree(self.single_observation_space))
        if self.state_space is not None:
            padded["state"] = tree_map(_widened, space_tree(self.state_space), state)
        if self.has_action_masks:
            anyone = frame["active"].any(1, keepdims=True)
            acts: Any = np.where(anyone, frame["active"], frame["alive"])
            padded["action_mask"] = self._masks(masks, acts)
        return padded

    def _spread(self, array: np.ndarray) -> np.ndarray:
        """Put an `[env, agent, ...]` array's agents into their slots of the joint batch."""
        spread = _blank((len(array), self.num_agents, *array.shape[2:]), array.dtype)
        spread[:, self._slots] = array
        return spread

    def _padded(self, value: Any, leaves: Any = None) -> Any:
        """Join a value that is arranged by cohort. Its arrays grow to the shapes of `leaves`."""
        by_cohort = [cohort.pick(value) for cohort in self.env.cohorts]

        def join(leaf: Any, *arrays: np.ndarray) -> np.ndarray:
            largest = np.max([array.shape for array in arrays], axis=0)[2:]
            shape = tuple(largest) if leaves is None else leaf.shape or ()
            joined = _blank((len(arrays[0]), self.num_agents, *shape), arrays[0].dtype)
            for cohort, array in zip(self.env.cohorts, arrays, strict=True):
                place: Any = slice(None), self._slots[cohort.slots], *map(slice, array.shape[2:])
                joined[place] = array
            return joined

        return tree_map(join, by_cohort[0] if leaves is None else leaves, *by_cohort)

    def _masks(self, masks: Any, acts: np.ndarray) -> np.ndarray:
        """`acts` marks who has a choice. Where the env has no masks, it is of all their actions."""
        joined = np.tile(self._idle, (len(acts), self.num_agents, 1))
        cohorts = self.env.cohorts
        each = zip(cohorts, cohort_masks(cohorts, masks), self._mask_places, strict=True)
        for cohort, mask, places in each:
            if mask is None:
                mask = acts[:, cohort.slots, None] | idle_mask(cohort.action_space)
            joined[:, self._slots[cohort.slots, None], places] = mask
        return joined


def _blank(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.full(shape, None) if dtype.hasobject else np.zeros(shape, dtype)


def _widened(leaf: Any, array: np.ndarray) -> np.ndarray:
    wide = _blank((len(array), *(leaf.shape or ())), array.dtype)
    wide[:, *map(slice, array.shape[1:])] = array
    return wide
