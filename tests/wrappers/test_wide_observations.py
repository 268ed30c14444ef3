"""`NormalizeObservation` on numbers that float32 cannot hold, beside NumPy in float64."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import marlcore
from marlcore.wrappers import NormalizeObservation


class Clocks:
    """The second agent never lives, and is blank. The third is dead, and still sees."""

    num_envs, agents, single_action_space = 2, ("a_0", "a_1", "a_2"), Discrete(2)

    def __init__(self, dtype, shape):
        self.single_observation_space, self.time = Box(0, 2e9, shape, dtype), 1_700_000_000

    def reset(self, mask, seeds):
        space = self.single_observation_space
        self.obs = np.full((2, 3, *space.shape), self.time, space.dtype)
        self.obs[1] += 3
        self.obs[:, 1] = 0
        return self.obs, {"alive": np.tile([True, False, False], (2, 1))}

    def step(self, actions):
        self.time += 1
        obs, info = self.reset(None, None)
        return obs, np.zeros(2), np.zeros(2, bool), np.zeros(2, bool), info


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32, np.uint32])
def test_the_mean_is_subtracted_before_rounding(dtype, shape):
    sim = Clocks(dtype, shape)
    env = NormalizeObservation(marlcore.from_batched(sim))
    env.reset()
    seen = [sim.obs[:, 0]]
    for _ in range(30):
        obs = env.step(env.sample_actions())[0]
        seen.append(sim.obs[:, 0])
        expected = (sim.obs - np.mean(seen)) / np.std(seen)
        expected[:, 1] = 0
        assert obs.dtype == np.float32 and np.allclose(obs, expected, atol=1e-4)
