"""A game that only repeats what it is told, so that the Runner can keep another's episodes."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, TRUNCATED, Frame, Game, Step, alive_row, reward_row,
    terminated_row, truncated_row,
)

STATUSES = {"running": RUNNING, "terminated": TERMINATED, "truncated": TRUNCATED}


@cython.final
cdef class ReportedGame(Game):
    """Its owner fills `memory` with the next step's results. It observes nothing of its own."""

    cdef int32_t[::1] status
    cdef float[:, ::1] reward
    cdef uint8_t[:, ::1] terminated, truncated, alive
    cdef uint8_t[::1] began

    def __init__(self, num_envs, agents):
        Game.__init__(self, num_envs)
        self.status = self.allocate("status", np.int32)
        self.reward = self.allocate("reward", np.float32, (agents,))
        self.terminated, self.truncated, self.alive = [
            self.allocate(name, bool, (agents,)).view(np.uint8)
            for name in ("terminated", "truncated", "alive")]
        self.began = self.allocate("began", bool).view(np.uint8)

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        self.began[env] = True
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef Py_ssize_t agents = self.reward.shape[1]
        memcpy(reward_row(step, env), &self.reward[env, 0], agents * sizeof(float))
        memcpy(terminated_row(step, env), &self.terminated[env, 0], agents)
        memcpy(truncated_row(step, env), &self.truncated[env, 0], agents)
        return self.status[env]

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        memcpy(alive_row(frame, env), &self.alive[env, 0], self.alive.shape[1])
        return 0
