"""The envs that vectorizers are timed on."""

from __future__ import annotations

import random
import time
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from pettingzoo import ParallelEnv

EPISODE_STEPS = 200


def cartpole() -> gymnasium.Env:
    return gymnasium.make("CartPole-v1")


def spread() -> ParallelEnv:
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env()


def battle() -> ParallelEnv:
    from magent2.environments import battle_v4

    return battle_v4.parallel_env()


class Cheap(ParallelEnv):
    """Eight agents with 32 floats each. A step only builds its five dicts."""

    metadata: ClassVar = {"name": "cheap", "render_modes": []}
    render_mode = None

    def __init__(self) -> None:
        self.possible_agents = [f"agent_{i}" for i in range(8)]
        self._obs = np.ones(32, np.float32)
        self._spaces = Box(0, 1, (32,), np.float32), Discrete(5)

    def observation_space(self, agent: str) -> Box:
        return self._spaces[0]

    def action_space(self, agent: str) -> Discrete:
        return self._spaces[1]

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.agents, self._steps = self.possible_agents[:], 0
        return {a: self._obs for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions: Any) -> Any:
        self._steps += 1
        agents, over = self.agents, self._steps == EPISODE_STEPS
        if over:
            self.agents = []
        return (
            {a: self._obs for a in agents},
            {a: 1.0 for a in agents},
            {a: False for a in agents},
            {a: over for a in agents},
            {a: {} for a in agents},
        )


class Empty(gymnasium.Env):
    """Returns a ready observation."""

    def __init__(self, shape: tuple[int, ...] = (1,), dtype: Any = np.float32) -> None:
        self.observation_space, self.action_space = Box(0, 1, shape, dtype), Discrete(2)
        self._obs, self._steps = np.ones(shape, dtype), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps = 0
        return self._obs, {}

    def step(self, action: Any) -> Any:
        self._steps += 1
        return self._obs, 0.0, False, self._steps == EPISODE_STEPS, {}


def frames() -> Empty:
    return Empty((84, 84, 4), np.uint8)


class Uneven(Empty):
    """Computes for an exponentially distributed time, 0.15 ms on average."""

    def step(self, action: Any) -> Any:
        end = time.thread_time() + random.expovariate(1 / 150e-6)
        while time.thread_time() < end:
            pass
        return super().step(action)


class PointCloud(Empty):
    """Its info holds an array whose length varies from step to step, of up to 28 KB."""

    def step(self, action: Any) -> Any:
        points = np.ones((random.randrange(2000, 2301), 3), np.float32)
        return *super().step(action)[:4], {"points": points}


class Stacked(gymnasium.Env):
    """A ParallelEnv as one Gymnasium env, which is how Gymnasium's vectorizers can take it."""

    def __init__(self, env: ParallelEnv) -> None:
        self._env, self._agents = env, env.possible_agents
        space = env.observation_space(self._agents[0])
        self._blank = np.zeros(space.shape, space.dtype)
        self.observation_space = Box(-np.inf, np.inf, (len(self._agents), *space.shape))
        self.action_space = MultiDiscrete([env.action_space(a).n for a in self._agents])

    def _stack(self, obs: Any) -> np.ndarray:
        return np.array([obs.get(agent, self._blank) for agent in self._agents])

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._stack(self._env.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> Any:
        obs, rewards, *_ = self._env.step(dict(zip(self._agents, action, strict=True)))
        return self._stack(obs), sum(rewards.values()), not self._env.agents, False, {}
