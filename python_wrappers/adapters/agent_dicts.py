"""A batch as dicts of `[env, ...]` arrays by agent, which skrl and AgileRL take."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import batch_space

from marlcore import VectorEnv
from marlcore.engine.actions import as_numpy
from marlcore.layout.spaces import is_ragged, leaves, space_tree
from marlcore.layout.spec import by_cohort
from marlcore.layout.trees import tree_get, tree_map
from marlcore.wrappers.adapters.checks import require_fixed_slots
from marlcore.wrappers.adapters.skrl_bootstrap import ENDED, bootstrap_from_endings

ByAgent = dict[Hashable, Any]


class AgentDicts:
    """See `to_agent_dicts`. `batch` is the batch behind it."""

    metadata: ClassVar[dict[str, Any]] = {"name": "marlcore"}

    def __init__(self, env: VectorEnv) -> None:
        require_fixed_slots(env, "to_agent_dicts")
        if env.autoreset != "same_step" or env.turn_based:
            raise ValueError('to_agent_dicts needs autoreset="same_step", and no turns')
        self.batch, self.num_envs = env, env.num_envs
        self.agents, self.possible_agents = list(env.agents), list(env.agents)
        self.num_agents = self.max_num_agents = env.num_agents
        self.render_mode = env.render_mode
        #: Each agent's cohort, and its place in that.
        self._places = {
            agent: (cohort, at)
            for cohort in env.cohorts
            for at, agent in enumerate(env.agents[cohort.slots])
        }
        self.observation_spaces = {a: c.observation_space for a, (c, _) in self._places.items()}
        self.action_spaces = {a: c.action_space for a, (c, _) in self._places.items()}
        if any(
            is_ragged(leaf) for space in self.action_spaces.values() for _, leaf in leaves(space)
        ):
            raise ValueError("to_agent_dicts needs actions of a fixed shape")
        if env.state_space is not None:
            self.state_space = env.state_space
        self._flags = np.zeros((2, env.num_envs, env.num_agents), bool)  # terminated, truncated
        self._state: Any = None

    @property
    def unwrapped(self) -> Self:
        return self

    @property
    def closed(self) -> bool:
        return self.batch.closed

    def single_observation_space(self, agent: Hashable) -> Space:
        return self.observation_spaces[agent]

    def single_action_space(self, agent: Hashable) -> Space:
        return self.action_spaces[agent]

    def observation_space(self, agent: Hashable) -> Space:
        return batch_space(self.observation_spaces[agent], self.num_envs)

    def action_space(self, agent: Hashable) -> Space:
        return batch_space(self.action_spaces[agent], self.num_envs)

    def state(self) -> Any:
        """The global state that goes with the last observations, or None."""
        return self._state

    def reset(self, seed: Any = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        bootstrap_from_endings()  # skrl's learner is made after the env, and before its reset
        obs, info = self.batch.reset(seed, options)
        self._flags[:, info["episode_step"] == 0] = False
        return self._of_agents(obs), self._infos(info)

    def step(self, actions: Mapping[Hashable, Any]) -> tuple[ByAgent, ...]:
        if not isinstance(actions, Mapping) or actions.keys() != self._places.keys():
            raise ValueError(f"actions must be a dict with the keys {self.agents}")
        cohorts = self.batch.cohorts
        joined = [self._joined(cohort, actions) for cohort in cohorts]
        obs, reward, terminated, truncated, info = self.batch.step(by_cohort(cohorts, joined))
        self._flags |= (terminated, truncated)
        flags, done = self._flags.copy(), info["done"]
        flags[0] |= done[:, None] & ~flags[1]  # an agent that never joined ends with its env
        self._flags[:, done] = False
        by_slot = [dict(zip(self.agents, array.T, strict=True)) for array in (reward, *flags)]
        return self._of_agents(obs), *by_slot, self._infos(info)

    def render(self) -> Any:
        """A picture of the first env, or None without a render mode: skrl asks by default."""
        return None if self.render_mode is None else self.batch.render(0)[0]

    def close(self) -> None:
        self.batch.close()

    def _joined(self, cohort: Any, actions: Mapping[Hashable, Any]) -> Any:
        """Stack a cohort's actions. Trainers add or drop axes of length 1, which is forgiven."""
        agents = self.batch.agents[cohort.slots]
        stacked = (
            np.stack(
                [
                    as_numpy(tree_get(actions[a], path)).reshape(self.num_envs, *leaf.shape)
                    for a in agents
                ],
                1,
            )
            for path, leaf in leaves(cohort.action_space)
        )
        return tree_map(lambda _: next(stacked), space_tree(cohort.action_space))

    def _of_agents(self, values: Any) -> ByAgent:
        return {
            agent: tree_map(lambda array, at=at: array[:, at], cohort.pick(values))
            for agent, (cohort, at) in self._places.items()
        }

    def _infos(self, info: dict[str, Any]) -> ByAgent:
        self._state = info.get("state")
        kept = {"alive": dict(zip(self.agents, info["alive"].T, strict=True))}
        if "action_mask" in info:
            kept["action_mask"] = self._of_agents(info["action_mask"])
        if info["done"].any():
            kept["final_obs"] = self._of_agents(info["final"]["obs"])
            kept[ENDED] = dict.fromkeys(self.agents, info["done"])
            if "state" in info:
                kept["final_state"] = dict.fromkeys(self.agents, info["final"]["state"])
        return {
            agent: {key: by_agent[agent] for key, by_agent in kept.items()} for agent in self.agents
        }
