"""A text map, a constant dict and set, a set that shrinks, tuples as places, and a search."""

# ruff: noqa: ANN001, ANN201

from collections import deque
from enum import IntEnum

from gymnasium.spaces import Box, Discrete

from marlcore.games import JitGame, Spec

MAP = [
    "#########",
    "#...#...#",
    "#.#...#.#",
    "#...#...#",
    "#.#...#.#",
    "#########",
]


class Move(IntEnum):
    STAY = 0
    UP = 1
    DOWN = 2
    LEFT = 3
    RIGHT = 4


STEPS = {Move.UP: (-1, 0), Move.DOWN: (1, 0), Move.LEFT: (0, -1), Move.RIGHT: (0, 1)}


class Maze(JitGame):
    def setup(self, mice=2):
        cells = [(r, c) for r, row in enumerate(MAP) for c in range(len(row))]
        self.walls = {(r, c) for r, c in cells if MAP[r][c] == "#"}
        self.floor = [cell for cell in cells if cell not in self.walls]
        self.crumbs = set(self.floor)  # as full as it will ever be
        self.mice, self.cat = self.floor[:mice], self.floor[-1]
        names = [f"mouse_{i}" for i in range(mice)]
        return Spec(names, Box(-30, 30, (5,)), Discrete(len(Move)), max_episode_steps=60)

    def reset(self):
        free = list(self.floor)
        self.rng.shuffle(free)
        self.cat = free.pop()
        self.mice = [free.pop() for _ in self.mice]
        self.crumbs = set(free)

    def chase(self):
        """The cat's next cell, on a shortest path to any mouse."""
        came_from, queue = {self.cat: self.cat}, deque([self.cat])
        while queue:
            cell = queue.popleft()
            if cell in self.mice:
                while came_from[cell] != self.cat:
                    cell = came_from[cell]
                return cell
            for dr, dc in STEPS.values():
                beside = (cell[0] + dr, cell[1] + dc)
                if beside not in self.walls and beside not in came_from:
                    came_from[beside] = cell
                    queue.append(beside)
        return self.cat

    def step(self, actions, outcome):
        for i, (r, c) in enumerate(self.mice):
            dr, dc = STEPS.get(Move(actions[i]), (0, 0))
            if (r + dr, c + dc) not in self.walls:
                self.mice[i] = (r + dr, c + dc)
            if self.mice[i] in self.crumbs:
                self.crumbs.remove(self.mice[i])
                outcome.reward[i] += 1
        if self.rng.random() < 0.5:
            self.cat = self.chase()
        if self.cat in self.mice:
            outcome.reward[self.mice.index(self.cat)] -= 5
        return self.cat in self.mice or not self.crumbs

    def observe(self, frame):
        for i, (r, c) in enumerate(self.mice):
            frame.obs[i] = (r, c, self.cat[0] - r, self.cat[1] - c, len(self.crumbs))
