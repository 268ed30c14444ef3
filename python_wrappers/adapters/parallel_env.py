"""A batch of one env as a PettingZoo `ParallelEnv`."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

from marlcore import VectorEnv
from marlcore.engine.frames import Frame
from marlcore.engine.infos import pieces_of
from marlcore.engine.vector_env import Info, ResetRequest
from marlcore.errors import UnknownOptionError
from marlcore.layout.comparison import same_values
from marlcore.layout.spaces import choices, is_ragged, mask_parts, pad_to, space_tree
from marlcore.layout.spec import Cohort, by_cohort
from marlcore.layout.trees import tree_map
from marlcore.validation import unknown_name
from marlcore.wrappers.adapters.checks import (
    require_fixed_slots,
    require_simultaneous,
)
from marlcore.wrappers.adapters.rows import fill_infos

ByAgent = dict[Hashable, Any]


class PettingZooEnv(ParallelEnv):
    """See `to_pettingzoo`. `batch` is the batch behind it."""

    def __init__(self, env: VectorEnv) -> None:
        require_fixed_slots(env, "to_pettingzoo")
        require_simultaneous(env, "to_pettingzoo")
        if env.num_envs != 1:
            raise ValueError(
                f"a ParallelEnv is one env, but the batch has {env.num_envs}: create it with "
                f"num_envs=1, or adapt each part of env.split({env.num_envs})"
            )
        self.batch = env
        self.possible_agents = list(env.agents)
        self._own_spaces = env.agent_spaces()
        self.agents: list[Hashable] = []
        self.render_mode = env.render_mode
        self.metadata = {
            "name": "marlcore",
            "is_parallelizable": True,
            "render_modes": [env.render_mode] if env.render_mode else [],
            "render_fps": env.render_fps,
        }
        self._cohort_of = {
            agent: cohort for cohort in env.cohorts for agent in env.agents[cohort.slots]
        }
        # Each agent has its own copies, as users seed them one by one.
        cohorts = self._cohort_of.items()
        self.observation_spaces = {a: deepcopy(cohort.observation_space) for a, cohort in cohorts}
        self.action_spaces = {agent: deepcopy(cohort.action_space) for agent, cohort in cohorts}
        if env.state_space is not None:
            self.state_space = env.state_space
        self.np_random = np.random.default_rng()  # for wrappers such as SuperSuit's frame_skip
        self._frame: Frame = {}
        self._present, self._flagged = np.zeros((2, env.num_agents), bool)
        # Where the batch began an episode by itself: its clock then, and the first frame.
        self._begun: tuple[int, Frame] | None = None

    def observation_space(self, agent: Hashable) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: Hashable) -> Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        options = self._known_options(options)
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        if (
            seed is None
            and not options
            and self._begun
            and self._begun[0] == self.batch._move_count()
        ):
            frame = self._begun[1]
        else:
            obs, info = self.batch.reset(None if seed is None else [seed], [options])
            frame = {**info, "obs": obs}
        self._frame, self._begun = frame, None
        self._flagged[:] = False
        self._keep(frame["alive"][0].copy())
        slots = np.flatnonzero(self._present)
        return self._observations(slots), self._infos(slots)

    def step(self, actions: Mapping[Hashable, Any]) -> tuple[ByAgent, ...]:
        if not self.agents:
            raise RuntimeError("no agent is left to act; call reset()")
        obs, reward, terminated, truncated, info = self.batch.step(self._batch_actions(actions))
        done = info["done"][0]
        self._frame = info["final"] if done else {**info, "obs": obs}
        if done and self.batch.autoreset == "same_step":
            self._begun = self.batch._move_count(), {**info, "obs": obs}
        flags = terminated[0] | truncated[0]
        involved = (self._present | self._frame["alive"][0] | flags) & ~self._flagged
        self._flagged |= flags
        self._keep(involved & ~flags & ~done)
        slots = np.flatnonzero(involved)
        infos = self._infos(slots)
        if info["crashed"][0]:
            for agent_info in infos.values():
                agent_info["crashed"] = True
        outcome = (
            self._named(slots, a[0, slots].tolist()) for a in (reward, terminated, truncated)
        )
        return self._observations(slots), *outcome, infos

    def state(self) -> Any:
        if self.batch.state_space is None:
            raise NotImplementedError("this env has no global state")
        if not self._frame:
            raise RuntimeError("there is no state yet; call reset()")
        return tree_map(lambda array: array.copy()[0], self._frame["state"])

    def render(self) -> Any:
        return self.batch.render()[0]

    def close(self) -> None:
        self.batch.close()

    def _keep(self, present: np.ndarray) -> None:
        self._present = present
        self.agents = [self.possible_agents[slot] for slot in np.flatnonzero(present)]

    def _named(self, slots: np.ndarray, values: list[Any]) -> ByAgent:
        return {self.possible_agents[s]: value for s, value in zip(slots, values, strict=True)}

    def _known_options(self, options: Mapping[str, Any] | None) -> dict[str, Any] | None:
        """PettingZoo has an env ignore options that it does not know, where a game would raise."""
        known = {}
        for name, value in (options or {}).items():
            try:
                self.batch._check_reset_request(ResetRequest(np.ones(1, bool), [{name: value}]))
            except UnknownOptionError as error:
                warnings.warn(f"ignoring the option {name!r}: {error}", stacklevel=3)
                continue
            except ValueError:
                pass  # it may be right beside the other options; if not, the reset says so
            known[name] = value
        return known or None

    def _observations(self, slots: np.ndarray) -> ByAgent:
        last_obs = tree_map(np.copy, self._frame["obs"])  # the final frame is read-only
        return self._named(slots, [self._of_agent(last_obs, slot) for slot in slots])

    def _of_agent(self, arrays: Any, slot: int) -> Any:
        cohort = self._cohort_of[self.possible_agents[slot]]
        return tree_map(lambda array: array[0, slot - cohort.slots.start], cohort.pick(arrays))

    def _infos(self, slots: np.ndarray) -> ByAgent:
        count = len(self.possible_agents)
        pieces = {
            path: (values[0], present[0])
            if present.ndim == 2
            else (values.repeat(count, axis=0), present.repeat(count))
            for path, (values, present) in pieces_of(self._frame["env"])
        }
        infos: list[Info] = [{} for _ in slots]
        fill_infos(infos, pieces, slots)
        if (masks := self._frame.get("action_mask")) is not None:
            for slot, info in zip(slots, infos, strict=True):
                self._add_mask(info, masks, slot)
        return self._named(slots, infos)

    def _add_mask(self, info: Info, masks: Any, slot: int) -> None:
        """In the form that the action space's `sample` takes."""
        space = self._cohort_of[self.possible_agents[slot]].action_space
        if not (widths := mask_parts(space)):
            return
        flat = self._of_agent(masks, slot).astype(np.int8)
        parts = iter(np.split(flat, np.cumsum(widths)[:-1]))

        def nest(shape: tuple[int, ...]) -> Any:
            return tuple(nest(shape[1:]) for _ in range(shape[0])) if shape else next(parts)

        info["action_mask"] = tree_map(
            lambda leaf: nest(leaf.shape) if choices(leaf) else None, space_tree(space)
        )

    def _batch_actions(self, actions: Mapping[Hashable, Any]) -> Any:
        if not isinstance(actions, Mapping):
            raise TypeError(f"actions must be a dict by agent, not {actions!r:.80}")
        for agent in actions:
            if agent not in self._cohort_of:
                raise ValueError(unknown_name("agent", agent, self.possible_agents))
        acting = {self.possible_agents[slot] for slot in np.flatnonzero(self._frame["active"][0])}
        if missing := [agent for agent in self.agents if agent in acting and agent not in actions]:
            raise ValueError(f"there is no action for {missing}")
        given = {agent: self._unpadded(agent, actions[agent]) for agent in acting}
        cohorts = self.batch.cohorts
        return by_cohort(cohorts, [self._cohort_actions(cohort, given) for cohort in cohorts])

    def _unpadded(self, agent: Hashable, action: Any) -> Any:
        """Play a padding action as the agent's first, as SuperSuit's padding does.

        The agent's declared space is the padded one, and PettingZoo has an env take all of it.
        """
        if self.batch.layout != "padded":
            return action

        def within(unpadded: Any, shared: Any, value: Any) -> Any:
            narrow, wide = choices(unpadded), choices(shared)
            if narrow is None or wide is None or same_values(narrow, wide):
                return value
            counts = pad_to(narrow[1], shared.shape, 1)
            is_padding = (wide[0] + counts <= value) & (value < wide[0] + wide[1])
            return np.where(is_padding, wide[0], value)

        spaces: Any = self._own_spaces.get(agent, [None, self.action_spaces[agent]])
        agent_space = space_tree(spaces[1])
        return tree_map(within, agent_space, space_tree(self.action_spaces[agent]), action)

    def _cohort_actions(self, cohort: Cohort, given: ByAgent) -> Any:
        leaves = space_tree(cohort.action_space)
        idle = tree_map(_unread_action, leaves)
        each = [given.get(agent, idle) for agent in self.possible_agents[cohort.slots]]
        return tree_map(_as_row, leaves, *each)


def _unread_action(leaf: Any) -> Any:
    return None if is_ragged(leaf) else np.zeros(leaf.shape, leaf.dtype)


def _as_row(leaf: Space, *values: Any) -> list[list[Any]]:
    if isinstance(leaf, Discrete):  # policies often give an array of one
        return [[np.squeeze(value) for value in values]]
    return [list(values)]
