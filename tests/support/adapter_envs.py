"""Small envs whose every value can be worked out by hand, for the adapters' tests."""

import threading

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

import marlcore


def inline(factory, num_envs=2, **options):
    return marlcore.vectorize(factory, num_envs, num_workers=0, **options)


class Counter(gymnasium.Env):
    """Observes its step count, pays 1, and ends after `length` steps. It reuses its array."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    observation_space = Box(0, 99, (1,), np.float32)
    action_space = Discrete(2)

    def __init__(self, length=3, truncates=False, fails_at=None, render_mode=None):
        self.length, self.truncates, self.fails_at = length, truncates, fails_at
        self.render_mode = render_mode
        self.lock = threading.Lock()  # cannot be pickled
        self.pokes = 0
        self._obs = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._obs[0] = (options or {}).get("start", 0)
        return self._obs, {"drawn": int(self.np_random.integers(1000))}

    def step(self, action):
        self._obs += 1
        if self._obs[0] == self.fails_at:
            raise OSError("the simulator died")
        ends = bool(self._obs[0] >= self.length)
        info = {"count": int(self._obs[0]), "deep": {"half": float(self._obs[0]) / 2}}
        if action:
            info |= {"word": "pushed", "pair": np.array([1, action])}
        return self._obs, 1.0, ends and not self.truncates, ends and self.truncates, info

    def poke(self, times=1):
        self.pokes += times
        return self.pokes

    def render(self):
        return np.full((4, 6, 3), self.length, np.uint8)


class Echo(gymnasium.Env):
    """Observes its last action, in any space, and ends after 3 steps."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space, action
        self.steps += 1
        return action, 0.5, self.steps == 3, False, {}


class Relay(ParallelEnv):
    """`a` ends at step 2, `c` joins at step 3, and `b` and `c` are truncated at step 5.

    An agent sees [step, its number], earns its number, and may not play `step % 3`.
    """

    metadata = {"name": "relay"}  # noqa: RUF012
    possible_agents = ["a", "b", "c"]  # noqa: RUF012
    state_space = Box(0, 9, (1,), np.float32)
    render_mode = None

    def __init__(self, a_is_truncated=False):
        self.a_is_truncated = a_is_truncated
        self.pokes = 0

    def observation_space(self, agent):
        return Box(0, 9, (2,), np.float32)

    def action_space(self, agent):
        return Discrete(3)

    def state(self):
        return np.array([self.steps], np.float32)

    def poke(self):
        self.pokes += 1
        return self.pokes

    def reset(self, seed=None, options=None):
        self.steps, self.agents = 0, ["a", "b"]
        return self._look()

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.steps += 1
        self.agents = self.agents + ["c"] * (self.steps == 3)
        obs, infos = self._look()
        leaves = {a: self.steps == (2 if a == "a" else 5) for a in self.agents}
        truncated = {a: leaves[a] and (a != "a" or self.a_is_truncated) for a in self.agents}
        terminated = {a: leaves[a] and not truncated[a] for a in self.agents}
        rewards = {a: float(obs[a][1]) for a in self.agents}
        self.agents = [a for a in self.agents if not leaves[a]]
        return obs, rewards, terminated, truncated, infos

    def _look(self):
        mask = (np.arange(3) != self.steps % 3).astype(np.int8)
        numbers = {a: self.possible_agents.index(a) + 1 for a in self.agents}
        obs = {a: np.array([self.steps, number], np.float32) for a, number in numbers.items()}
        return obs, {a: {"action_mask": mask, "number": number} for a, number in numbers.items()}


def turn_based(num_envs=2, **options):
    from mpe2 import simple_spread_v4

    return inline(simple_spread_v4.env, num_envs, protocol="aec", **options)
