"""One walk as a Python env, a compiled game and a batched simulator, for the chaos script.

Each observes its episode's ticket, from which a twin can play the same episode, and its place.
"""

import os
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from marlcore.games import JitGame, Spec

RAISE, HANG, EXIT = 3, 4, 5
SIZE, TICKETS, ENDING_CHANCE = 400, 2**31, 0.15
OBSERVATIONS, ACTIONS = Box(-np.inf, np.inf, (SIZE,), np.float64), Discrete(6)


def next_luck(luck):
    """A linear congruential generator, which gives the same numbers when it is compiled."""
    return (luck * 1103515245 + 12345) % TICKETS


class Walk(gymnasium.Env):
    observation_space, action_space = OBSERVATIONS, ACTIONS

    def __init__(self, failing=True):
        self.failing, self.pid = failing, os.getpid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.begin(self.np_random.integers(TICKETS)), {}

    def begin(self, ticket):
        self.ticket, self.luck, self.place = ticket, int(ticket), 0.0
        return self.show()

    def show(self):
        return np.append(self.ticket, np.full(SIZE - 1, self.place))

    def step(self, action):
        if self.failing and action == RAISE:
            raise ZeroDivisionError
        if self.failing and action == HANG:
            time.sleep(1000)
        if self.failing and action == EXIT:
            os._exit(1)
        self.luck = next_luck(self.luck)
        self.place += action + self.luck / TICKETS
        ends = self.luck / TICKETS < ENDING_CHANCE
        return self.show(), self.place, ends, False, {"place": self.place}


class CompiledWalk(JitGame):
    def setup(self):
        self.ticket, self.luck, self.place = 0, 0, 0.0
        return Spec(["walker"], OBSERVATIONS, ACTIONS, info={"place": (np.float64, ())})

    def reset(self):
        self.ticket = self.luck = self.rng.integers(TICKETS)
        self.place = 0.0

    def step(self, actions, outcome):
        self.luck = next_luck(self.luck)
        self.place += actions[0] + self.luck / TICKETS
        outcome.reward[0] = self.place
        return self.luck / TICKETS < ENDING_CHANCE

    def observe(self, frame):
        frame.obs[0, 0], frame.obs[0, 1:] = self.ticket, self.place
        frame.info.place = self.place


class BatchedWalk:
    agents, single_observation_space, single_action_space = ("walker",), OBSERVATIONS, ACTIONS

    def __init__(self, num_envs, failing=True):
        self.num_envs, self.walks = num_envs, [Walk(failing) for _ in range(num_envs)]

    def show(self):
        return np.array([[walk.show()] for walk in self.walks])

    def reset(self, mask, seeds):
        for env in np.flatnonzero(mask):
            self.walks[env].reset(seed=seeds and seeds[env])
        return self.show(), {}

    def step(self, actions):
        results = [walk.step(action) for walk, (action,) in zip(self.walks, actions, strict=True)]
        reward, ended, cut = (np.array([[result[at]] for result in results]) for at in (1, 2, 3))
        return self.show(), reward, ended, cut, {"place": reward[:, 0]}
