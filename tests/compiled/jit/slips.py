"""A game that can make each slip. It is no test module, as pytest would rewrite its assert."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from marlcore.games import JitGame, Spec

TABLE = np.arange(4)


def third(values, at):
    return values[at]  # 15


class Slips(JitGame):
    """Makes the slip that `slip` names. The comments give the numbers."""

    settable = ("slip", "far", "zero")

    def setup(self):
        self.slip, self.far, self.zero = 0, 4, 0
        self.row, self.grid = np.zeros(4, np.int64), np.zeros((4, 4), np.int64)
        self.shared = np.arange(4)
        return Spec(["a", "b"], Box(-9, 9, (4,)), Discrete(2))

    def reset(self):
        if self.slip == 20:
            self.row[self.far] = 1  # 20

    def step(self, actions, outcome):
        self.indices(actions, outcome)
        self.arrays()

    def indices(self, actions, outcome):
        slip, far = self.slip, self.far
        if slip == 1:
            self.row[far] = 1  # 1
        if slip == 2:
            self.row[-far - 1] = 1  # 2
        if slip == 3:
            self.grid[0, far] = 1  # 3
        if slip == 4:
            self.grid[far][0] = 1  # 4
        if slip == 5:
            outcome.reward[far] = 1  # 5
        if slip == 6:
            outcome.reward[0] = actions[far]  # 6
        if slip == 7:
            outcome.reward[0] = self.shared[far]  # 7
        if slip == 8:
            outcome.reward[0] = TABLE[far]  # 8
        if slip == 9:
            outcome.reward[0] = (1, 2)[far]  # 9
        if slip == 10:
            outcome.reward[0] = far // self.zero  # 10
        if slip == 11:
            outcome.reward[0] = 1.5 / self.zero  # 11
        if slip == 12:
            raise ValueError("no such move")  # 12
        if slip == 13:
            assert far < 0, "too far"  # 13
        if slip == 14:
            self.rng.integers(self.zero)  # 14
        if slip == 15:
            third(self.row, far)

    def arrays(self):
        slip, far = self.slip, self.far
        if slip == 30:
            self.row[np.array([far])] = 1  # 30
        if slip == 31:
            self.row[0] = self.row[np.array([-far - 1])][0]  # 31
        if slip == 32:
            self.row[np.ones(far + 1, np.bool_)] = 1  # 32
        if slip == 33:
            self.grid[far, :] = 1  # 33
        if slip == 34:
            self.row[2 : 2 + far] = self.shared  # 34
        if slip == 35:
            self.row = np.zeros(far + 1, np.int64)  # 35
        if slip == 36:
            self.row[:] = (1, 2, 3, 4, 5)  # 36
        if slip == 37:
            self.row.reshape(2, far)[0, 0] = 1  # 37
        if slip == 38:
            self.row += np.ones(far + 1, np.int64)  # 38
        if slip == 39:
            np.add(np.ones(far + 1, np.int64), 1, self.row)  # 39
        if slip == 40:
            self.row[0] = self.row.take(far)  # 40
        if slip == 41:
            [1, 2][far] = 3  # 41
        if slip == 42:
            self.row[0] = self.row[far:].argmax()  # 42
        if slip == 50:
            self.row[2 : 2 + far] = 5
            self.row[-2 * far : 1] = 6
        if slip == 51:
            self.row = np.arange(1, 5)
            self.row[1:] += self.row[:-1]

    def observe(self, frame):
        if self.slip == 21:
            frame.obs[self.far, 0] = 1  # 21
