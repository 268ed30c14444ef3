"""`compare` passes a true port, and names the step, the agent and the key of a false one."""

import random
import types

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.utils import seeding
from pettingzoo import ParallelEnv

from marlcore.games import JitGame, Spec
from marlcore.testing import compare

AGENTS = ["a", "b"]
SPACE = Dict(place=Box(-99, 99, (2,)), goal=Discrete(9))


class Walk(ParallelEnv):
    """Each walks to a random goal, and leaves when it is there."""

    possible_agents, metadata, closed = AGENTS, {}, False

    def observation_space(self, agent):
        return SPACE

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.goal = int(np.random.default_rng(seed).integers(3, 9))
        self.agents, self.places = list(AGENTS), dict.fromkeys(AGENTS, 0)
        return self.observations(), {agent: {} for agent in AGENTS}

    def observations(self):
        return {
            a: {"place": np.float32([0, self.places[a]]), "goal": self.goal} for a in self.agents
        }

    def step(self, actions):
        for agent in self.agents:
            self.places[agent] += actions[agent]
        obs, there = self.observations(), {a: self.places[a] == self.goal for a in self.agents}
        self.agents = [agent for agent in self.agents if not there[agent]]
        rewards, infos = {a: float(there[a]) for a in there}, {a: {} for a in there}
        return obs, rewards, there, dict.fromkeys(there, False), infos

    def close(self):
        self.closed = True


class Port(JitGame):
    def setup(self, pay=1.0, stride=1.0, slack=0, agents=2):
        self.pay, self.stride, self.slack = pay, stride, slack
        self.goal, self.places = 0, np.zeros(2, int)
        return Spec([*AGENTS, "c"][:agents], SPACE, Discrete(2))

    def reset(self, target=5):
        self.goal, self.places = target, 0

    def step(self, actions, outcome):
        for i in range(2):
            if self.places[i] < self.goal:
                self.places[i] += actions[i]
                outcome.reward[i] = (self.places[i] == self.goal) * (self.pay if i else 1)
                outcome.terminated[i] = self.places[i] == self.goal + self.slack

    def observe(self, frame):
        frame.obs.place[:, 1], frame.obs.goal = self.places * (1, self.stride), self.goal


def run(original=Walk, name="target", **more):
    return compare(Port, original, 100, start=lambda env: {name: env.goal}, compile=False, **more)


@pytest.mark.parametrize("name", ["target", "goal"])
def test_a_true_port_started_by_an_option_or_an_attribute(name):
    assert run(name=name) > 3


def test_an_env_that_is_given_stays_open():
    assert run(original := Walk()) > 3 and not original.closed


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"pay": 2.0}, r"episode 0, step 8, .*agent 'b': reward is 2.0, but the original's is 1.0"),
        ({"stride": 1.001}, r"step 1, .*agent 'b': obs\['place'\]\[1\] is 1.001"),
        ({"slack": 1}, r"step 8, .*agent 'a': terminated is False, but the original's is True"),
        ({"agents": 3}, "the game has the agents"),
    ],
)
def test_the_first_difference_is_named(settings, words):
    with pytest.raises(AssertionError, match=words):
        run(policy=lambda env: [[1, 1]], **settings)


def test_the_tolerance():
    assert run(stride=1.001, tolerance=0.01) > 3


def test_a_start_that_was_not_copied_is_pointed_out():
    with pytest.raises(AssertionError, match=r"after reset, agent 'a': obs\['goal'\].*start="):
        compare(Port, Walk, compile=False)


def test_a_start_with_an_unknown_name():
    with pytest.raises(AttributeError, match="Did you mean 'goal'"):
        run(name="gaol")


class Gusts(Walk):
    """Chance in `step`, from each of the places that envs take it from."""

    def __init__(self):
        self.parts = [types.SimpleNamespace(rng=np.random.RandomState(0))]

    def reset(self, seed=None, options=None):
        self.np_random, _ = seeding.np_random(seed)
        return super().reset(seed)

    def step(self, actions):
        gust = self.np_random.poisson(2) + self.parts[0].rng.randint(3) + random.randint(0, 1)
        obs, rewards, *rest = super().step(actions)
        return obs, dict.fromkeys(rewards, gust + np.random.rand()), *rest


class GustsPort(Port):
    def reset(self):
        self.goal, self.places = self.rng.integers(3, 9), 0

    def step(self, actions, outcome):
        gust = self.rng.poisson(2 * self.pay) + self.rng.integers(3) + self.rng.integers(2)
        is_walking = self.places < self.goal
        super().step(actions, outcome)
        outcome.reward = is_walking * (gust + self.rng.random())


def test_the_original_is_lent_the_games_chance():
    original, functions = Gusts(), (np.random.rand, random.randint, np.random.default_rng)
    assert compare(GustsPort, original, 60, compile=False) > 2
    assert type(original.parts[0].rng) is np.random.RandomState
    assert functions == (np.random.rand, random.randint, np.random.default_rng)
    with pytest.raises(AssertionError, match="reward is"):
        compare(GustsPort, Gusts, 60, compile=False, pay=1.5)
