"""Drives VMAS."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore.batched.driver import Driver, ProtocolError, Report
from marlcore.engine.actions import as_numpy
from marlcore.engine.frames import Frame
from marlcore.engine.infos import Piece, assemble, empty_piece
from marlcore.engine.seeding import Seeds
from marlcore.engine.vector_env import Options
from marlcore.layout.spaces import as_gymnasium, pad_to, space_tree
from marlcore.layout.spec import (
    Cohort,
    Spec,
    by_cohort,
    first_layout_that_fits,
    group_members,
)
from marlcore.layout.trees import Path, tree_items, tree_map


class VmasDriver(Driver):
    """A VMAS `Environment`, which takes and gives a tensor for each agent."""

    def __init__(self, sim: Any) -> None:
        if not hasattr(sim, "get_from_scenario"):
            raise TypeError("from_batched needs VMAS's own Environment: make it with wrapper=None")
        self._names = [agent.name for agent in sim.agents]
        groups = group_members(self._names, None)
        agents = [agent for members in groups.values() for agent in members]
        spaces = [self._named(space.spaces) for space in (sim.observation_space, sim.action_space)]
        observations, actions = (
            [as_gymnasium(by_agent[agent]) for agent in agents] for by_agent in spaces
        )
        spec = Spec(agents, observations, actions, max_episode_steps=sim.max_steps)
        super().__init__(sim, sim.num_envs, first_layout_that_fits(spec))

    def _named(self, values: Any) -> Mapping[Any, Any]:
        return (
            values if isinstance(values, Mapping) else dict(zip(self._names, values, strict=True))
        )

    def reset(self, mask: np.ndarray, seeds: Seeds | None, options: Options) -> Frame:
        if options is not None:
            raise ValueError("VMAS takes no reset options")
        if given := [int(seed) for seed in seeds or () if seed is not None]:
            self.sim.seed(given[0])  # it has one stream for all envs
        if mask.all():
            self.sim.reset(return_observations=False)
        else:
            for env in np.flatnonzero(mask).tolist():
                self.sim.reset_at(env, return_observations=False)
        return self._frame(*self.sim.get_from_scenario(True, False, True, False))

    def step(self, actions: Any) -> Report:
        import torch

        given = {}
        for cohort in self.cohorts:
            own_spaces = self.spec.action_spaces[cohort.slots]
            for at, (agent, space) in enumerate(
                zip(self.spec.agents[cohort.slots], own_spaces, strict=True)
            ):
                agent_actions = cohort.pick(actions)[:, at, *map(slice, space.shape or ())]
                given[agent] = torch.as_tensor(
                    agent_actions.reshape(self.num_envs, -1), device=self.sim.device
                )
        obs, rewards, *_, infos = self.sim.step([given[name] for name in self._names])
        rewards = self._named(rewards)
        reward = np.hstack([self._by_env(f"{a}'s reward", rewards[a]) for a in self.spec.agents])
        terminated = self._by_env("done", self.sim.scenario.done())  # the Runner keeps the limit
        return Report(self._frame(obs, infos), reward, terminated, np.zeros_like(terminated))

    def _by_env(self, name: str, value: Any) -> np.ndarray:
        """`[env, 1]`. VMAS checks no shapes, and its own scenarios give that or `[env]`."""
        array = as_numpy(value)
        if array.shape[:1] != (self.num_envs,) or array.size != self.num_envs:
            raise ProtocolError(f"{name} has the shape {array.shape}, not [env] or [env, 1]")
        return array.reshape(-1, 1)

    def _frame(self, obs: Any, infos: Any) -> Frame:
        obs, infos = self._named(obs), self._named(infos)
        pieces: dict[Path, list[Piece]] = {}
        for slot, agent in enumerate(self.spec.agents):
            for path, value in tree_items(infos[agent]):
                array = as_numpy(value)
                piece = empty_piece((self.num_envs, len(self._names)), array.dtype, array.shape[1:])
                piece[0][:, slot], piece[1][:, slot] = array, True
                pieces.setdefault(path, []).append(piece)
        stacked = [self._stacked(cohort, obs) for cohort in self.cohorts]
        return {"obs": by_cohort(self.cohorts, stacked), "env": assemble(pieces)}

    def _stacked(self, cohort: Cohort, obs: Mapping[Any, Any]) -> Any:
        def stack(leaf: Any, *values: Any) -> np.ndarray:
            shape = (self.num_envs, *leaf.shape)
            return np.stack([pad_to(as_numpy(v), shape) for v in values], 1).astype(leaf.dtype)

        each = [obs[agent] for agent in self.spec.agents[cohort.slots]]
        return tree_map(stack, space_tree(cohort.observation_space), *each)
