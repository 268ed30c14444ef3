"""An env whose picture says which env it is and how far it has got."""

import gymnasium
import numpy as np

import marlcore


class Painted(gymnasium.Env):
    """Red is 40 + 3 * index, green is the episode's step, and each step pays index + 1."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, index=0, length=200, render_mode="rgb_array"):
        self.metadata = {"render_modes": ["rgb_array", "depth_array"], "render_fps": 20}
        self.index, self.length, self.render_mode = index, length, render_mode
        self.steps = self.renders = 0

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, self.index + 1.0, self.steps == self.length, False, {}

    def render(self):
        self.renders += 1
        if self.render_mode == "depth_array":
            return np.tile(np.float32([1, 5]).repeat(32), (48, 1))
        return np.full((48, 64, 3), (40 + 3 * self.index, self.steps, 255), np.uint8)


def painted(count, length=200, num_workers=0, factory=Painted, **options):
    each = [{"index": index, "length": length} for index in range(count)]
    return marlcore.vectorize(factory, count, env_kwargs=each, num_workers=num_workers, **options)


def read_tiles(image):
    """(index, step) of each tile in a lossless picture, in reading order."""
    pixels = image[(image[..., 2] == 255) & (image[..., 0] < 255)].astype(int)
    codes, first = np.unique(pixels[:, 0] * 256 + pixels[:, 1], return_index=True)
    return [((code // 256 - 40) // 3, code % 256) for code in codes[np.argsort(first)].tolist()]


def play(env, steps):
    for _ in range(steps):
        env.step(env.sample_actions())
