"""Games that the tests share, so that each is compiled once."""

import enum
import math
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from marlcore.games import JitGame, Spec


def rollout(env, steps, seed=0):
    return [env.reset(seed=seed), *(env.step(env.sample_actions()) for _ in range(steps))]


class Coins(JitGame):
    def setup(self, players=2, size=9):
        self.players, self.size = players, size
        self.places = np.zeros(players, np.int32)
        self.coin, self.taken = 0, 0
        agents = [f"player_{i}" for i in range(players)]
        return Spec(agents, Box(-size, size, (1,)), Discrete(2), max_episode_steps=50)

    def reset(self):
        self.places[:] = 0
        self.coin, self.taken = self.rng.integers(self.size), 0

    def step(self, actions, outcome):
        for i in range(self.players):
            self.places[i] = (self.places[i] + 2 * actions[i] - 1) % self.size
            if self.places[i] == self.coin:
                outcome.reward[i] += 1
                self.coin, self.taken = self.rng.integers(self.size), self.taken + 1
        return self.taken >= 5

    def observe(self, frame):
        frame.obs[:, 0] = self.coin - self.places


class Hunt(JitGame):
    """Unlike groups with Dict spaces, masks, deaths, state, infos, options and a script.

    Each sheep is eaten on the step that `fates` gives, and the wolf is cut off at `patience`.
    """

    settable = ("bounty",)

    def setup(self, side=8):
        self.terrain = np.arange(side * side, dtype=np.float32).reshape(side, side)
        self.bounty, self.clock, self.patience = 1.0, 0, 0
        self.fates, self.eaten = np.zeros(2, np.int16), np.zeros(2, bool)
        self.last = np.zeros(3, np.int64)
        spaces = [Dict(scan=Box(0, 1e6, (n,)), clock=Discrete(99)) for n in (3, 2, 2)]
        return Spec(
            ["wolf_0", "sheep_0", "sheep_1"],
            spaces,
            [Discrete(4), Discrete(3), Discrete(3)],
            state_space=Dict(last=Box(0, 3, (3,), np.int64), eaten=Box(0, 1, (2,), bool)),
            masks=True,
            info={"clock": (np.int32, ()), "fates": (np.int16, (2,))},
            max_episode_steps=6,
        )

    def reset(self, fates=(-1, -1), patience=99):
        self.clock, self.patience, self.eaten, self.last = 0, patience, False, 0
        for i in range(2):
            self.fates[i] = fates[i] if fates[i] >= 0 else self.rng.integers(1, 9)

    def step(self, actions, outcome):
        self.clock += 1
        self.last[0] = actions.wolf[0]
        for i in range(2):
            self.last[1 + i] = 0 if self.eaten[i] else actions["sheep"][i]
            if self.fates[i] == self.clock:
                self.eaten[i] = True
                outcome.reward[0] += self.bounty
            outcome.terminated[1 + i] = self.eaten[i]  # again on each later step
        outcome.truncated[0] = self.clock == self.patience
        return self.flock == 0

    @property
    def flock(self):
        return 2 - int(self.eaten[0]) - int(self.eaten[1])

    def observe(self, frame):
        for k in range(3):
            frame.obs.wolf.scan[0, k] = self.terrain[self.clock, k]
        for i in range(2):
            frame.obs.sheep.scan[i, 0], frame.obs.sheep.scan[i, 1] = self.fates[i], 1 + i
            frame.action_mask.sheep[i, i:] = True
        frame.obs.wolf.clock = frame.obs.sheep.clock = frame.info.clock = self.clock
        frame.action_mask.wolf[0, self.clock % 4] = True
        frame.state.last, frame.state.eaten, frame.info.fates = self.last, self.eaten, self.fates

    def scripted(self, actions):
        actions.wolf[0], actions.sheep[:] = self.clock % 4, 2

    def postpone(self, steps):
        self.fates += steps
        return self.fates


class Side(enum.IntEnum):
    LEFT, RIGHT = 0, 1


class Gains(NamedTuple):
    push: float
    drag: float


GAINS = Gains(0.5, 0.25)


def clamp(value, limit=2.0):
    return max(-limit, min(limit, value))


class Base(JitGame):
    WEIGHTS = np.array([1.0, 2.0])

    def reset(self):
        self.speed = 0.0

    @staticmethod
    def halved(value):
        return value / 2


class Drift(Base):
    """Much of the Python that people write, and settings that choose between unlike actions."""

    def setup(self, control="force", limit=None):
        self.control, self.limit, self.turns = control, limit, ((1, 0), (0, 1))
        self.speed, self.side, self.small = 0.0, Side.LEFT, np.uint8(3)
        self.bytes = np.array([1, 2], np.uint8)
        force = Tuple([Box(-1, 1, (2,), np.float64), MultiDiscrete([2, 3])])
        action = force if control == "force" else Discrete(2)
        return Spec(["a"], Box(-99, 99, (6,), np.float64), action, max_episode_steps=9)

    def reset(self):
        Base.reset(self)
        self.small, self.bytes[0] = 3, 1

    def step(self, actions, outcome):
        if self.control == "force":
            push = actions[0][0, 0] * self.WEIGHTS[actions[1][0, 0]]
        else:
            push = self.turns[actions[0]][0] - 0.5
        self.speed = clamp(self.speed + GAINS.push * push, limit=3.0)
        if self.limit is not None and self.speed > self.limit:
            return True
        self.side = Side.RIGHT if self.speed > 0 else Side.LEFT
        outcome.reward = self.scaled(by=math.floor(self.speed))

    def scaled(self, value=1.0, by=1):
        return self.halved(value * by)

    def observe(self, frame):
        gap = int(self.bytes[0]) - int(self.bytes[1])
        frame.obs[0, 5] = np.ones(2, dtype=bool).astype(int)[0]
        squares = [k * self.speed for k in range(3)]
        frame.obs[0, 0], frame.obs[0, 1], frame.obs[0, 2] = self.speed, gap, sum(squares)
        frame.obs[0, 3], frame.obs[0, 4] = self.small - self.small * self.small, self.speed < 0


class Dice(JitGame):
    """Every method of `self.rng`."""

    def setup(self):
        self.drawn, self.rows = np.zeros(26), np.zeros((3, 2), np.int8)
        self.bounds, self.odds = np.array([1.0, 1.0]), np.array([0.25, 0.0, 0.75])
        return Spec(["a"], Box(-99, 99, (26,), np.float64), Discrete(2))

    def reset(self):
        rng, out = self.rng, self.drawn
        out[0], out[1], out[2] = rng.random(), rng.uniform(2, 4), rng.normal(5.0, 2.0)
        out[3], out[4] = rng.integers(3), rng.integers(-2, 2, endpoint=True)
        out[5], out[6] = rng.choice((7, 9)), rng.choice(3, p=self.odds)
        out[7:9] = rng.uniform(-self.bounds, self.bounds)
        out[9:11] = rng.normal(size=2)
        out[11:14] = rng.choice(5, 3, replace=False)
        out[14:17] = rng.integers(0, 4, size=3)
        out[17:20] = rng.permutation(3)
        for i in range(3):
            self.rows[i] = i
        rng.shuffle(self.rows)
        out[20:] = self.rows.ravel()

    def step(self, actions, outcome):
        return True

    def observe(self, frame):
        frame.obs[0] = self.drawn
