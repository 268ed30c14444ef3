"""Small envs whose every value can be foreseen."""

import copy
import os
import signal
import time
from functools import partial

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

import marlcore

MODES = ("same_step", "next_step", "disabled")
inline = partial(marlcore.vectorize, num_workers=0)


class Counter(gymnasium.Env):
    """Observes its step count, pays 1, and terminates after `k` steps. It reuses its outputs."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, k=3, size=1, render_mode=None):
        self.observation_space, self.action_space = Box(0, 1e6, (size,)), Discrete(3)
        self.k, self.render_mode = k, render_mode
        self.obs, self.info = np.zeros(size, np.float32), {}
        self.t, self.actions, self.resets = 0, [], []

    def show(self):
        self.obs[:] = self.info["t"] = self.t
        return self.obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.resets.append((seed, options))
        return self.show(), self.info

    def step(self, action):
        self.t += 1
        self.actions.append(action)
        return self.show(), 1.0, self.t == self.k, False, self.info

    def render(self):
        return np.full((2, 2, 3), self.k, np.uint8)

    def scaled(self, factor, offset=0):
        return self.k * factor + offset


class Fragile(Counter):
    """Action 1 or 2 makes it fail in the way that `how` names; so does `phase`, at that moment."""

    def __init__(self, how="raise", phase=None, k=100):
        super().__init__(k)
        self.how, self.phase, self.pid = how, phase, os.getpid()
        if phase == "construct":
            self.fail()

    def fail(self):
        if self.how == "raise":
            raise KeyError("the env's own words")
        if self.how == "unpicklable":
            raise RuntimeError("the env's own words", (n for n in ()))
        if self.how == "sys.exit":
            raise SystemExit(5)
        if self.how == "exit":
            os._exit(3)
        if self.how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(1000 if self.how == "hang" else self.how)

    def reset(self, *, seed=None, options=None):
        if self.phase == "reset":
            self.fail()
        return super().reset(seed=seed, options=options)

    def step(self, action):
        if action:
            self.fail()
        return super().step(action)


class Fixed(gymnasium.Env):
    """Returns what it was given."""

    def __init__(self, space=None, obs=0, reward=0.0, info=None, action_space=None):
        self.observation_space = Discrete(2) if space is None else space
        self.action_space = Discrete(2) if action_space is None else action_space
        self.obs, self.reward, self.info = obs, reward, info or {}

    def reset(self, *, seed=None, options=None):
        return self.obs, self.info

    def step(self, action):
        self.action = action
        return self.obs, self.reward, False, False, self.info


class Lives:
    """A PettingZoo parallel env. `lives` maps an agent to (joins at, ends at, is only truncated).

    Without `lives` each episode draws its own, for `agents`. Agent i observes [i + 1, t] unless
    `spaces` gives each agent a space to sample, and is paid its action plus t.
    """

    def __init__(self, lives=None, agents=None, spaces=None, masks=None, state=None):
        self.fixed, self.masks, self.spaces = lives, masks, copy.deepcopy(spaces)
        self.possible_agents = list(lives or agents)
        self.rng, self.heard = np.random.default_rng(), []
        if state:
            self.state = lambda: np.float32([self.t, len(self.agents)])
        if state == "declared":
            self.state_space = Box(0, 100, (2,))

    def observation_space(self, agent):
        space = self.spaces[agent] if self.spaces else Box(0, 100, (2,))
        if self.masks == "obs":
            return gymnasium.spaces.Dict(seen=space, action_mask=Box(0, 1, (4,), np.int8))
        return space

    def action_space(self, agent):
        return Discrete(4)

    def draw_lives(self):
        lives = {}
        for index, agent in enumerate(self.possible_agents):
            start = int(self.rng.integers(3)) if index else 0
            lives[agent] = start, int(self.rng.integers(3, 9)), self.rng.random() < 0.4
        return lives

    def show(self, agents):
        obs, infos = {}, {}
        for agent in agents:
            obs[agent] = np.float32([self.possible_agents.index(agent) + 1, self.t])
            if self.spaces:
                self.spaces[agent].seed(int(self.rng.integers(2**31)))
                obs[agent] = self.spaces[agent].sample()
            infos[agent] = {"t": self.t}
            mask = np.int8([0, 1, self.t % 2, self.rng.integers(2)])
            if self.masks == "obs":
                obs[agent] = {"seen": obs[agent], "action_mask": mask}
            elif self.masks == "info":
                infos[agent]["action_mask"] = mask
        return obs, infos

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.t, self.lives = 0, self.fixed or self.draw_lives()
        self.agents = [agent for agent, life in self.lives.items() if life[0] == 0]
        return self.show(self.agents)

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        self.heard.append({agent: int(action) for agent, action in actions.items()})
        self.t += 1
        seen = [agent for agent, life in self.lives.items() if life[0] <= self.t <= life[1]]
        self.agents = [agent for agent in seen if self.t < self.lives[agent][1]]
        obs, infos = self.show(seen)
        ending = {agent: self.lives[agent][2] for agent in seen if agent not in self.agents}
        return (
            obs,
            {agent: float(actions.get(agent, 0) + self.t) for agent in seen},
            {agent: agent in ending and not ending[agent] for agent in seen},
            {agent: bool(ending.get(agent)) for agent in seen},
            infos,
        )


#: a dies at step 2, c joins at 3, and b and c are truncated at 5.
ABC = {"a": (0, 2, False), "b": (0, 5, True), "c": (3, 5, True)}
TEAMS = ["red_0", "red_1", "red_2", "blue_0", "blue_1"]


def zeros(env):
    return np.zeros((env.num_envs, env.num_agents), int)


def assert_same(a, b):
    """Trees of arrays that are equal in dtype, shape and value."""
    if isinstance(a, dict | tuple | list):
        assert len(a) == len(b)
        for key in a if isinstance(a, dict) else range(len(a)):
            assert_same(a[key], b[key])
    else:
        np.testing.assert_array_equal(a, b, strict=True)
