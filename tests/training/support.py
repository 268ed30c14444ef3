"""Small runs, and envs whose right answers are known."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from marlcore.layout.trees import tree_items
from marlcore.training import train
from marlcore.training.runs import checkpoint

TINY = {"num_envs": 4, "horizon": 8, "steps": 64, "minibatches": 2, "hidden": 8, "critic_hidden": 8}
TINY |= {"eval_episodes": 1, "eval_max_steps": 12, "video_steps": 0, "plot": False, "quiet": True}


def tiny(env, out, **settings):
    return train(env, out, **TINY | settings)


def weights(folder):
    """The arrays of a run's last algorithm, by name."""
    found = tree_items(checkpoint.read(folder).state["algorithm"])
    return {name: np.asarray(x) for name, x in found if isinstance(x, np.ndarray | torch.Tensor)}


def have_same_weights(first, second):
    first, second = weights(first), weights(second)
    assert first and first.keys() == second.keys()
    return all(np.array_equal(first[name], second[name]) for name in first)


class Cue(gymnasium.Env):
    """Shows a sign, and pays on the third step for each part of the action that has it."""

    observation_space = Box(-1, 1, (3, 3, 1))
    action_space = Dict({"pick": Discrete(2, start=5), "bit": MultiBinary(1), "aim": Box(0, 4)})

    def __init__(self, hides=False):
        self.hides = hides

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.steps = int(self.np_random.integers(2)), 0
        return np.full((3, 3, 1), 2 * self.sign - 1, np.float32), {}

    def step(self, action):
        self.steps += 1
        parts = action["pick"] - 5, action["bit"][0], action["aim"][0] > 2
        reward = sum(float(part == self.sign) for part in parts) * (self.steps == 3)
        obs = np.full((3, 3, 1), (2 * self.sign - 1) * (not self.hides), np.float32)
        return obs, reward, self.steps == 3, False, {}


class Signs:
    """A simulator of one-step episodes. The second feature's sign says which action pays."""

    num_envs, agents = 64, ("a",)
    single_observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    single_action_space = Discrete(2)

    def __init__(self, scale=1.0, offset=0.0, glitch_at=None):
        self.scale, self.offset, self.glitch_at = scale, offset, glitch_at
        self.rng, self.sign, self.steps = np.random.default_rng(0), np.zeros((64, 1)), 0

    def reset(self, mask, seeds):
        self.sign[mask] = self.rng.integers(2, size=(mask.sum(), 1))
        cue = (2 * self.sign - 1) * self.scale + self.offset
        cue[:4] *= 1e6 if self.steps == self.glitch_at else 1
        return np.stack([self.rng.normal(size=(64, 1)), cue], -1), {}

    def step(self, actions):
        self.steps += 1
        over = np.ones(64, bool)
        return np.zeros((64, 1, 2)), 1.0 * (actions == self.sign), over, ~over, {}
