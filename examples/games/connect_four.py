"""Connect Four, equal move for move to PettingZoo's `connect_four_v3`."""

# ruff: noqa: ANN001, ANN201

from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from marlcore.games import JitGame, Spec
from marlcore.games.canvas import FIELD, RED, YELLOW, Canvas

ROWS, COLUMNS = 6, 7


class ConnectFour(JitGame):
    """Two players drop pieces in turn, and the first with four in a line wins."""

    keyboard: ClassVar = {str(c + 1): (f"column {c + 1}", c) for c in range(COLUMNS)}

    def setup(self):
        self.board = np.zeros((ROWS, COLUMNS), np.int8)  # 0 or 1 + whose; row 0 is on top
        self.mover, self.is_over = 0, False
        return Spec(
            agents=["player_0", "player_1"],
            observation_space=Dict(
                observation=Box(0, 1, (ROWS, COLUMNS, 2), np.int8),
                action_mask=Box(0, 1, (COLUMNS,), np.int8),
            ),
            action_space=Discrete(COLUMNS),
            masks=True,
            turn_based=True,
            render_fps=2,
        )

    def reset(self):
        self.board[:] = 0
        self.mover, self.is_over = 0, False

    def step(self, actions, outcome):
        me, column = self.mover, actions[self.mover]
        if self.board[0, column]:  # a full column, with illegal="pass"
            outcome.reward[me], self.is_over = -1, True
            return True
        row = ROWS - 1
        while self.board[row, column]:
            row -= 1
        self.board[row, column] = 1 + me
        self.mover = 1 - me
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
            if self.run(row, column, down, right) + self.run(row, column, -down, -right) >= 3:
                outcome.reward[me], outcome.reward[1 - me] = 1, -1
        self.is_over = outcome.reward[me] > 0 or self.board[0].all()
        return self.is_over

    def run(self, row, column, down, right):
        """How many pieces like the one at this place follow it in that direction."""
        count, r, c = 0, row + down, column + right
        while 0 <= r < ROWS and 0 <= c < COLUMNS and self.board[r, c] == self.board[row, column]:
            count, r, c = count + 1, r + down, c + right
        return count

    def observe(self, frame):
        for player in range(2):
            for r in range(ROWS):
                for c in range(COLUMNS):
                    frame.obs.observation[player, r, c, 0] = self.board[r, c] == 1 + player
                    frame.obs.observation[player, r, c, 1] = self.board[r, c] == 2 - player
            if player == self.mover or self.is_over:  # at the end, each takes a last look
                for c in range(COLUMNS):
                    is_open = self.board[0, c] == 0
                    frame.action_mask[player, c] = frame.obs.action_mask[player, c] = is_open
        frame.active[self.mover] = True

    def draw(self):
        canvas = Canvas((0, 0), (COLUMNS, ROWS))
        for (r, c), piece in np.ndenumerate(self.board):
            canvas.disc((c + 0.5, ROWS - r - 0.5), 0.42, (FIELD, RED, YELLOW)[piece])
        return canvas.image
