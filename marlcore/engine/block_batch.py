"""A range of envs in a block that Runners fill: what Python envs and compiled games share."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from gymnasium import Space

from marlcore._ext.actions import ILLEGAL_POLICIES
from marlcore._ext.outlet import Outlet
from marlcore._ext.python_envs.signalling import Mapping
from marlcore._ext.runner import AUTORESET_MODES, HOLD, RESET, STOP
from marlcore.engine.actions import ActionRules
from marlcore.engine.source import Source
from marlcore.engine.vector_env import Acting, ResetRequest, env_indices
from marlcore.layout import forks
from marlcore.layout.columns import Layout
from marlcore.layout.spec import LAYOUTS, Spec, by_cohort, group_slices
from marlcore.validation import require_choice, require_count

MAX_ENVS = 1 << 22
MAX_REPEAT = 1 << 16


def check_batch_arguments(
    num_envs: Any, autoreset: Any, layout: Any, max_episode_steps: Any, illegal: Any, repeat: Any
) -> None:
    """The arguments that `make` and `vectorize` share. None stands for a default."""
    require_count("num_envs", num_envs, high=MAX_ENVS)
    require_choice("autoreset mode", autoreset, AUTORESET_MODES)
    if layout is not None:
        require_choice("layout", layout, LAYOUTS)
    if max_episode_steps is not None:
        require_count("max_episode_steps", max_episode_steps, high=2**31 - 1)
    require_count("action_repeat", repeat, high=MAX_REPEAT)
    if illegal is not None:
        require_choice("policy for illegal actions", illegal, ILLEGAL_POLICIES)


def reset_commands(request: ResetRequest) -> np.ndarray:
    """The Runner's command for each env."""
    others = HOLD if request.stop is None else np.where(request.stop, STOP, HOLD)
    return np.where(request.mask, RESET, others).astype(np.uint8)


class Block:
    """A layout's memory, and the outlets that lend from it."""

    def __init__(self, layout: Layout, memory: np.ndarray, action_repeat: int = 1) -> None:
        if action_repeat > 1 and layout.spec.turn_based:
            raise ValueError("action_repeat would play other agents' turns in a turn-based game")
        self.layout, self.action_repeat = layout, action_repeat
        self.memory = memory
        own_spaces = layout.spec.action_spaces if layout.padded else None
        self.rules = ActionRules(layout.cohorts, layout.spec.agents, own_spaces)
        self._outlets: dict[range, Outlet] = {}

    def outlet(self, envs: range) -> Outlet:
        if envs not in self._outlets:
            others = list(self._outlets.values())
            self._outlets[envs] = Outlet(self.layout, self.memory, envs.start, envs.stop, others)
            if isinstance(self.memory.base, Mapping):
                forks.lenders.update(self._outlets[envs].pooled)
        return self._outlets[envs]

    def transitions(self, steps: int | None) -> int | None:
        """How many of the batch's steps it takes to play so many of the env's own."""
        return steps and -(-steps // self.action_repeat)

    def rows(self, column: int | str, envs: range) -> np.ndarray:
        """A view of a column that has one copy."""
        index = self.layout.index(column) if isinstance(column, str) else column
        return self.layout.view(self.memory, index)[envs.start : envs.stop]


class BlockBatch(Source):
    """A source whose actions go into a block, and whose results are lent from it."""

    def __init__(self, envs: range, started: np.ndarray, autoreset: str, illegal: str) -> None:
        super().__init__(started)
        self._envs = envs  # within the block
        self.autoreset = autoreset
        self.illegal_policy = illegal

    def _attach(self, block: Block) -> None:
        layout, spec, envs = block.layout, block.layout.spec, self._envs
        self._spec = spec
        self._outlet = block.outlet(envs)
        self.cohorts, self.action_rules = layout.cohorts, block.rules
        self._active = block.rows(layout.acting, envs)
        self._masks = [None if legal < 0 else block.rows(legal, envs) for legal in layout.legal]
        self._targets = [
            np.empty((len(envs), *layout.columns[index].shape), object)
            if layout.columns[index].dtype.hasobject
            else block.rows(index, envs)
            for columns in layout.actions
            for index in columns.values()
        ]
        self.agents = list(spec.agents)
        self.groups = group_slices(spec)
        self.layout = spec.layout
        self._returns = block.rows("returns", envs)
        self.noop_action = spec.noop_action
        self.render_fps = spec.render_fps
        cohorts = layout.cohorts
        self.single_observation_space = by_cohort(cohorts, [t.observation_space for t in cohorts])
        self.single_action_space = by_cohort(cohorts, [t.action_space for t in cohorts])

    def _rows_of(self, envs: range) -> tuple[range, np.ndarray]:
        """What a part over those envs is built from: its envs in the block, and `started`."""
        return self._envs[envs.start : envs.stop], self._started[envs.start : envs.stop]

    def agent_spaces(self, env: int = 0) -> dict[Hashable, tuple[Space, Space]]:
        (index,) = env_indices(env, self.num_envs)
        spec = self._spec_of(self._envs[index])
        spaces = zip(spec.observation_spaces, spec.action_spaces, strict=True)
        return dict(zip(spec.agents, spaces, strict=True))

    def _spec_of(self, env: int) -> Spec:
        return self._spec

    def running_returns(self) -> np.ndarray:
        return self._returns.copy()

    def _stage(self, actions: Any) -> None:
        self.action_rules.store(
            actions, self._targets, self._active, self._masks, self.illegal_policy
        )

    def who_acts(self) -> Acting:
        if self._state or self._relatives or not self._all_started:
            self._require_running("choose actions")
        return self._active, self._masks
