"""Light cycles in plain Python. Try `marlcore watch cycles:LightCycles` in this folder."""

# ruff: noqa: ANN001, ANN201, SIM110

import numpy as np
from gymnasium.spaces import Box, Discrete

from marlcore.games import JitGame, Spec
from marlcore.games.canvas import FIELD, PLAYERS, WHITE, Canvas

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])  # up, right, down, left


class LightCycles(JitGame):
    """Each player leaves a wall behind it, and the last one moving wins."""

    def setup(self, players=4, size=12, sight=2):
        if size < 2 * players:
            raise ValueError(f"{players} players need a size of at least {2 * players}, not {size}")
        self.players, self.size, self.sight = players, size, sight
        self.grid = np.zeros((size, size), np.uint8)  # 0 if free, else 1 + whose trail it is
        self.heads = np.zeros((players, 2), np.int32)
        self.living = np.zeros(players, bool)
        return Spec(
            agents=[f"player_{i}" for i in range(players)],
            observation_space=Box(0, 1, (2 * sight + 1, 2 * sight + 1), np.uint8),
            action_space=Discrete(4),
            state_space=Box(0, players, (size, size), np.uint8),
            masks=True,
            render_fps=8,
        )

    def reset(self):
        self.grid[:] = 0
        for i in range(self.players):
            x, y = 2 * i + 1, self.rng.integers(self.size)  # a column each
            self.heads[i, 0], self.heads[i, 1] = x, y
            self.grid[x, y], self.living[i] = 1 + i, True

    def step(self, actions, outcome):
        crashed = outcome.terminated
        for i in range(self.players):
            if self.living[i]:
                dx, dy = MOVES[actions[i]]
                crashed[i] = self.blocked(i, dx, dy)  # with illegal="pass"
                if not crashed[i]:
                    self.heads[i, 0] += dx
                    self.heads[i, 1] += dy
        for i in range(self.players):
            if self.living[i] and not crashed[i]:
                x, y = self.heads[i]
                if self.grid[x, y]:  # another player has just entered the same cell
                    crashed[i] = crashed[self.grid[x, y] - 1] = True
                self.grid[x, y] = 1 + i
        for i in range(self.players):
            if self.living[i] and (crashed[i] or self.boxed_in(i)):
                self.living[i], crashed[i], outcome.reward[i] = False, True, -1
        if self.living.sum() > 1:
            return False
        for i in range(self.players):
            outcome.reward[i] += self.living[i]
        return True

    def observe(self, frame):
        for i in range(self.players):
            for move in range(4):
                frame.action_mask[i, move] = not self.blocked(i, MOVES[move, 0], MOVES[move, 1])
            for u in range(2 * self.sight + 1):
                for v in range(2 * self.sight + 1):
                    frame.obs[i, u, v] = self.blocked(i, u - self.sight, v - self.sight)
        frame.state = self.grid

    def blocked(self, player, dx, dy):
        x, y = self.heads[player, 0] + dx, self.heads[player, 1] + dy
        return not (0 <= x < self.size and 0 <= y < self.size) or self.grid[x, y] != 0

    def boxed_in(self, player):
        for move in range(4):
            if not self.blocked(player, MOVES[move, 0], MOVES[move, 1]):
                return False
        return True

    def draw(self):
        canvas = Canvas((-0.5, -0.5), (self.size + 0.5, self.size + 0.5))
        canvas.rectangle((0, 0), (self.size, self.size), FIELD)
        for cell in np.argwhere(self.grid):
            color = PLAYERS[(self.grid[tuple(cell)] - 1) % len(PLAYERS)]
            canvas.rectangle(cell + 0.05, cell + 0.95, color)
        for head, is_living in zip(self.heads, self.living, strict=True):
            (canvas.disc if is_living else canvas.cross)(head + 0.5, 0.3, WHITE)
        return canvas.image
