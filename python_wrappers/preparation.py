"""The preparation phase of hide-and-seek (Baker et al., 2019), for whole batches."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, MultiBinary

from marlcore import VectorEnv, VectorWrapper
from marlcore._ext.wrappers.rows import ramp, replace_rows
from marlcore.engine.frames import Frame, Outcome
from marlcore.engine.vector_env import MOVES_ROWS
from marlcore.layout.axes import BY_ENV
from marlcore.layout.spaces import choices, is_ragged, leaves, mask_parts, pad_to, space_tree
from marlcore.layout.spec import Cohort, agent_slots, by_cohort
from marlcore.layout.trees import Path, path_name, tree_get
from marlcore.validation import require_count, unknown_name
from marlcore.wrappers.common import add_part, with_part


class PreparationPhase(VectorWrapper):
    """The first T = `prep_fraction` * `horizon` steps of each episode pay nothing.

    Observations gain `prep_obs`, `[env, agent, 1]`, which rises from 0 to 1 as min(1, t / (T +
    1e-5)); one that is not a Dict moves under `"observation"`. `info["in_prep_phase"]` is t < T.

    Args:
        env: Any batch.
        prep_fraction: Between 0 and 1.
        horizon: By default the batch's `max_episode_steps`.
    """

    frame_keys = ("episode_step",)
    added_axes: ClassVar = {"in_prep_phase": BY_ENV}
    added_tags = ("preparation_phase",)
    rowwise = True

    def __init__(
        self, env: VectorEnv, prep_fraction: float = 0.2, horizon: int | None = None
    ) -> None:
        super().__init__(env)
        if isinstance(prep_fraction, bool) or not isinstance(prep_fraction, numbers.Real):
            raise TypeError(f"prep_fraction must be a number, not {prep_fraction!r}")
        if not 0 <= prep_fraction <= 1:
            raise ValueError(f"prep_fraction must be between 0 and 1, not {prep_fraction}")
        if horizon is None and env.max_episode_steps is None:
            raise ValueError(
                "PreparationPhase needs a horizon: pass horizon=, or give the batch a time limit"
            )
        horizon = env.max_episode_steps if horizon is None else horizon
        horizon = require_count("horizon", horizon, high=2**31 - 1)
        #: T. Rounded, as 0.07 * 100 is a little over 7 and would add a step.
        self.prep_steps: float = round(float(prep_fraction) * horizon, 9)
        progress = Box(0, 1, (1,), np.float32)
        spaces = [
            with_part(cohort.observation_space, "prep_obs", progress) for cohort in env.cohorts
        ]
        self.single_observation_space = by_cohort(env.cohorts, spaces)

    def snapshot_settings(self) -> dict[str, Any]:
        return {"prep_steps": self.prep_steps}

    def transform_frame(self, frame: Frame) -> Frame:
        steps, observations = frame["episode_step"], []
        for cohort in self.env.cohorts:
            progress = ramp(steps, self.prep_steps + 1e-5, cohort.size)
            observations.append(add_part(cohort.pick(frame["obs"]), "prep_obs", progress))
        frame["obs"] = by_cohort(self.env.cohorts, observations)
        frame["in_prep_phase"] = steps < math.ceil(self.prep_steps)
        return frame

    def transform_outcome(self, outcome: Outcome, previous_frame: Frame) -> Outcome:
        preparing = previous_frame["episode_step"] < math.ceil(self.prep_steps)
        outcome["reward"] = replace_rows(
            outcome["reward"], np.zeros(self.num_agents, "f"), preparing
        )
        return outcome


class _DuringPreparation(VectorWrapper):
    """Sets parts of some agents' actions while the env prepares, and narrows their masks."""

    frame_keys = ("in_prep_phase", "active")
    rowwise = True
    copies_actions = False  # those that change are copied

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        if "preparation_phase" not in env.wrapper_tags:
            raise ValueError(f"{type(self).__name__} must wrap a batch under PreparationPhase")
        self._chosen = np.ones(env.num_agents, bool)
        #: For each cohort: path -> the values that are forced, `[agent in cohort, ...]`.
        self._forced: list[dict[Path, np.ndarray]] = []

    def _held(self, frame: Frame, cohort: Cohort) -> np.ndarray:
        """Bool `[env, agent in cohort]`: whose actions are forced, if their env is preparing."""
        if MOVES_ROWS in self.wrapper_tags:
            chosen = self._chosen[frame["order"]]
        else:
            chosen = self._chosen_rows[: len(frame["active"])]
        return (frame["active"] & chosen)[:, cohort.slots]

    def _slots_of(self, frame: Frame, cohort: Cohort, envs: np.ndarray, rows: np.ndarray) -> Any:
        """Which agents of the cohort are in those of its rows."""
        if MOVES_ROWS not in self.wrapper_tags:
            return rows
        return frame["order"][envs, rows + cohort.slots.start] - cohort.slots.start

    @cached_property
    def _chosen_rows(self) -> np.ndarray:
        return np.tile(self._chosen, (self.num_envs, 1))  # broadcasting a short row is slow

    @cached_property
    def _narrowings(self) -> list[list[tuple[slice, np.ndarray]]]:
        return list(map(_mask_entries, self.cohorts, self._forced))

    def transform_actions(self, actions: Any, frame: Frame) -> Any:
        actions = self.action_rules.read(actions, self.num_envs)
        held = [self._held(frame, cohort) for cohort in self.cohorts]
        for index, part in enumerate(self.action_rules.parts):
            path = part.path if self.cohorts[0].name is None else part.path[1:]
            if (value := self._forced[part.cohort].get(path)) is not None:
                rows, preparing = value.astype(actions[index].dtype), frame["in_prep_phase"]
                actions[index] = replace_rows(actions[index], rows, preparing, held[part.cohort])
                if MOVES_ROWS in self.wrapper_tags:
                    at = (held[part.cohort] & preparing[:, None]).nonzero()
                    actions[index][at] = rows[self._slots_of(frame, self.cohorts[part.cohort], *at)]
        return self.action_rules.nest(actions)

    def transform_frame(self, frame: Frame) -> Frame:
        is_acted_on = np.count_nonzero(frame["in_prep_phase"]) and np.count_nonzero(frame["active"])
        if "action_mask" not in frame or not is_acted_on:
            return frame
        masks = frame["action_mask"]
        narrowed = dict(masks) if isinstance(masks, dict) else {None: masks}
        for cohort, parts in zip(self.cohorts, self._narrowings, strict=True):
            if parts:
                mask = narrowed[cohort.name] = narrowed[cohort.name].copy()
                envs, agents = (
                    self._held(frame, cohort) & frame["in_prep_phase"][:, None]
                ).nonzero()
                slots = self._slots_of(frame, cohort, envs, agents)
                for entries, allowed in parts:
                    mask[envs, agents, entries] = allowed[slots]
        frame["action_mask"] = narrowed if isinstance(masks, dict) else narrowed[None]
        return frame


def _mask_entries(
    cohort: Cohort, forced: Mapping[Any, np.ndarray]
) -> list[tuple[slice, np.ndarray]]:
    """Where each forced part lies in the mask, and `[agent, action]` that allows it alone."""
    entries, start = [], 0
    for path, space in leaves(cohort.action_space):
        counts = np.array(mask_parts(space), int)
        if path in forced and (parts := choices(space)) is not None:
            allowed = np.zeros((cohort.size, counts.sum()), bool)
            places = np.cumsum(counts) - counts + (forced[path] - parts[0]).reshape(cohort.size, -1)
            np.put_along_axis(allowed, places, True, axis=1)
            entries.append((slice(start, start + counts.sum()), allowed))
        start += counts.sum()
    return entries


class NoActionsInPrepPhase(_DuringPreparation):
    """During preparation, some agents take the neutral action, whatever the caller sent.

    Args:
        env: A batch under `PreparationPhase`.
        agent_idxs: Their indices or names, a mask, or the name of their group.
        noop: One agent's neutral action, or a dict of them by group in the grouped layout. By
            default the batch's `noop_action`; failing that, the middle of each Discrete or
            MultiDiscrete part, (n - 1) // 2, and 0 for the rest.
    """

    def __init__(self, env: VectorEnv, agent_idxs: Any, noop: Any = None) -> None:
        super().__init__(env)
        self._chosen[:] = False
        single = isinstance(agent_idxs, str) or not isinstance(agent_idxs, Iterable)
        entries = [agent_idxs] if single else list(agent_idxs)
        named: list[Any] = []
        for entry in entries:
            slots = env.groups.get(entry, entry) if isinstance(entry, str) else entry
            named += env.agents[slots] if isinstance(slots, slice) else [entry]
        self._chosen[agent_slots(env.agents, named)] = True
        noop = env.noop_action if noop is None else noop
        for cohort in env.cohorts:
            cohort_noop = noop
            if isinstance(noop, Mapping) and noop.keys() <= env.groups.keys():
                group = cohort.name or next(
                    g for g, s in env.groups.items() if self._chosen[s].any()
                )
                cohort_noop = noop.get(group)
            spaces = env.action_rules.own_spaces or [cohort.action_space] * env.num_agents
            chosen = self._chosen[cohort.slots].any()
            self._forced.append(
                _neutral(cohort, spaces[cohort.slots], cohort_noop) if chosen else {}
            )


def _neutral(cohort: Cohort, own_spaces: Sequence[Space], noop: Any) -> dict[Path, np.ndarray]:
    """In the padded layout, the middle is that of each agent's own space."""
    forced = {}
    for path, leaf in leaves(cohort.action_space):
        if noop is None:
            middles = [_middle(tree_get(space_tree(space), path)) for space in own_spaces]
            forced[path] = np.array([pad_to(value, leaf.shape) for value in middles], leaf.dtype)
            continue
        try:
            given = np.broadcast_to(tree_get(noop, path), leaf.shape)
            value = given.astype(leaf.dtype)
            fits = np.allclose(value, given) and (isinstance(leaf, Box) or leaf.contains(value))
        except (KeyError, IndexError, TypeError, ValueError):
            fits = False
        if not fits:
            raise ValueError(
                f"in the neutral action {noop!r}, {path_name('noop', path)} is not in {leaf}"
            )
        forced[path] = np.array([value] * cohort.size)
    return forced


def _middle(leaf: Any) -> np.ndarray:
    if is_ragged(leaf):
        raise ValueError(f"an action in {leaf} has no neutral value")
    parts = choices(leaf)
    return np.zeros(leaf.shape) if parts is None else np.asarray(parts[0] + (parts[1] - 1) // 2)


class MaskPrepPhaseAction(_DuringPreparation):
    """During preparation, the binary part `action_key` of a Dict action is 0 for everyone."""

    def __init__(self, env: VectorEnv, action_key: str) -> None:
        super().__init__(env)
        known: list[str] = []
        for cohort in env.cohorts:
            parts: Any = cohort.action_space if isinstance(cohort.action_space, Dict) else {}
            known += parts
            self._forced.append({})
            if action_key in list(parts):
                if not _is_binary(parts[action_key]):
                    raise ValueError(f"action {action_key!r} is not binary: {parts[action_key]}")
                self._forced[-1][action_key,] = np.zeros(
                    (cohort.size, *parts[action_key].shape), int
                )
        if not any(self._forced):
            raise ValueError(
                unknown_name("part of a Dict action", action_key, dict.fromkeys(known))
            )


def _is_binary(space: Any) -> bool:
    if (parts := choices(space)) is not None:
        return not parts[0].any() and bool((parts[1] == 2).all())
    if isinstance(space, Box):
        return not space.low.any() and bool((space.high == 1).all())
    return isinstance(space, MultiBinary)
