# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""Each player leaves a wall behind it, and the last one moving wins."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, Frame, Game, Step, action_row, alive_row, checked_abi, mask_row, obs_row,
    random_below, reward_row, state_row, terminated_row,
)

cdef int[4] DX = [0, 1, 0, -1], DY = [1, 0, -1, 0]  # up, right, down, left


cdef class Rules(Game):
    cdef int players, size, sight
    cdef uint8_t[:, :, ::1] grid  # [env, x, y]: 0 if free, else 1 + whose trail it is
    cdef int32_t[:, :, ::1] heads  # [env, player, 2]
    cdef uint8_t[:, ::1] living  # [env, player]
    cdef int32_t[:, ::1] starts  # [env, player]: 0 for chance, else 1 + its first row

    abi = checked_abi()

    def configure(self, players, size, sight):
        self.players, self.size, self.sight = players, size, sight
        self.grid = self.allocate("grid", np.uint8, (size, size))
        self.heads = self.allocate("heads", np.int32, (players, 2))
        self.living = self.allocate("living", np.uint8, (players,))
        self.starts = self.allocate("starts", np.int32, (players,), option=True)

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef int i, x, y
        memset(&self.grid[env, 0, 0], 0, self.size * self.size)
        for i in range(self.players):
            x, y = 2 * i + 1, random_below(&self.rng[env], self.size)  # a column each
            if self.starts[env, i]:
                y = self.starts[env, i] - 1
            self.heads[env, i, 0], self.heads[env, i, 1] = x, y
            self.grid[env, x, y], self.living[env, i] = 1 + i, True
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef float* reward = reward_row(step, env)
        cdef uint8_t* crashed = terminated_row(step, env)
        cdef int i, j, move
        for i in range(self.players):
            if self.living[env, i]:
                move = (<const int64_t*>action_row(step, env, i, 0))[0]
                crashed[i] = self.blocked(env, i, DX[move], DY[move])  # with illegal="pass"
                if not crashed[i]:
                    self.heads[env, i, 0] += DX[move]
                    self.heads[env, i, 1] += DY[move]
        for i in range(self.players):
            if self.living[env, i] and not crashed[i]:
                j = self.grid[env, self.heads[env, i, 0], self.heads[env, i, 1]] - 1
                if j >= 0:  # player j has just entered the same cell
                    crashed[i] = crashed[j] = True
                self.grid[env, self.heads[env, i, 0], self.heads[env, i, 1]] = 1 + i
        for i in range(self.players):
            if self.living[env, i] and (crashed[i] or self.boxed_in(env, i)):
                self.living[env, i], crashed[i], reward[i] = False, True, -1
        if self.survivors(env) > 1:
            return RUNNING
        for i in range(self.players):
            reward[i] += self.living[env, i]
        return TERMINATED

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef bint over = self.survivors(env) <= 1
        cdef uint8_t* obs
        cdef int i, move, dx, dy
        for i in range(self.players):
            alive_row(frame, env)[i] = self.living[env, i] and not over  # a winner terminates too
            for move in range(4):
                mask_row(frame, env, i)[move] = not self.blocked(env, i, DX[move], DY[move])
            obs = <uint8_t*>obs_row(frame, env, i, 0)
            for dx in range(-self.sight, self.sight + 1):
                for dy in range(-self.sight, self.sight + 1):
                    obs[0] = self.blocked(env, i, dx, dy)
                    obs += 1
        memcpy(state_row(frame, env, 0), &self.grid[env, 0, 0], self.size * self.size)
        return 0

    cdef inline int survivors(self, Py_ssize_t env) noexcept nogil:
        cdef int i, count = 0
        for i in range(self.players):
            count += self.living[env, i]
        return count

    cdef inline bint blocked(self, Py_ssize_t env, int player, int dx, int dy) noexcept nogil:
        cdef int x = self.heads[env, player, 0] + dx, y = self.heads[env, player, 1] + dy
        return not (0 <= x < self.size and 0 <= y < self.size) or self.grid[env, x, y] != 0

    cdef inline bint boxed_in(self, Py_ssize_t env, int player) noexcept nogil:
        cdef int move
        for move in range(4):
            if not self.blocked(env, player, DX[move], DY[move]):
                return False
        return True
