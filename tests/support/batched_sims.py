"""A simulator that is batched already, and the same game as one PettingZoo env."""

import numpy as np
from gymnasium.spaces import Box, Discrete


class Marches:
    """Each walker moves by its action, is paid its place, and leaves at 6. Step 5 is the last.

    It reuses its arrays, and keeps a walker's flag raised until the reset, as many simulators do.
    """

    agents = ("walker_0", "walker_1", "walker_2")
    single_observation_space, single_action_space = Box(0, 99, (2,)), Discrete(4)
    state_space, masks = Box(0, 99, (3,)), True

    def __init__(self, num_envs):
        self.num_envs, self.closed = num_envs, False
        self.rngs = [np.random.default_rng() for _ in range(num_envs)]
        self.places, self.steps = np.zeros((num_envs, 3), np.float32), np.zeros(num_envs, int)
        self.obs = np.zeros((num_envs, 3, 2), np.float32)

    def reset(self, mask, seeds, options=None):
        for env in np.flatnonzero(mask):
            if seeds is not None and seeds[env] is not None:
                self.rngs[env] = np.random.default_rng(int(seeds[env]))
            self.places[env] = (options or {}).get("start", self.rngs[env].integers(4, size=3))
        self.steps[mask] = 0
        return self.show(self.places < 6)

    def step(self, actions):
        walking = self.places < 6
        self.places += actions * walking
        self.steps += 1
        obs, info = self.show(walking)
        return obs, self.places * walking, self.places >= 6, self.steps >= 5, info

    def show(self, seen):
        self.obs[..., 0], self.obs[..., 1] = self.places * seen, self.steps[:, None] * seen
        masks = np.arange(4) != self.places[..., None] % 4
        return self.obs, {"state": self.places, "action_mask": masks, "steps": self.steps}

    def close(self):
        self.closed = True


class March:
    """One env of `Marches`, with PettingZoo's parallel API."""

    possible_agents, state_space = list(Marches.agents), Marches.state_space

    def __init__(self):
        self.sim = Marches(1)

    def observation_space(self, agent):
        return Marches.single_observation_space

    def action_space(self, agent):
        return Marches.single_action_space

    def state(self):
        return self.sim.places[0]

    def named(self, values):
        values = np.broadcast_to(values[0], (3, *np.shape(values)[2:]))
        return {agent: values[self.possible_agents.index(agent)] for agent in self.agents}

    def infos(self, info):
        return {a: {"action_mask": mask} for a, mask in self.named(info["action_mask"]).items()}

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        obs, info = self.sim.reset([True], [seed], options)
        return self.named(obs), self.infos(info)

    def step(self, actions):
        *arrays, info = self.sim.step(np.array([[actions.get(a, 0) for a in Marches.agents]]))
        results = *map(self.named, arrays), self.infos(info)
        self.agents = [a for a in self.agents if not (results[2][a] or results[3][a])]
        return results
