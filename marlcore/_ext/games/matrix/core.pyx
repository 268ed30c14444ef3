"""The rules of `matrix`: a joint action picks a cell, which pays and names the next stage."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, Frame, Game, Step, action_row, alive_row, checked_abi, mask_row, obs_row,
    reward_row, state_row,
)
from marlcore._ext.games.scenes cimport SceneCopy, scene_copies, start_from_scene


cdef class MatrixCore(Game):
    cdef int players, stages, widest, width
    cdef int rounds  # 0 for no end
    cdef bint shows_actions, masks
    cdef const float[:, :, ::1] payoffs  # [stage, cell, one for all or one for each player]
    cdef const uint8_t[:, ::1] following  # [stage, cell]; a round ends on the way to stage 0
    cdef const int32_t[::1] choices  # [player]: how many actions it has

    cdef int32_t[::1] stage, played  # [env]
    cdef int32_t[:, ::1] last_actions  # [env, player]; -1 before the first
    cdef const SceneCopy* scene

    abi = checked_abi()

    def _configure(self, payoffs, following, choices, rounds, shows_actions):
        """Return the length of an observation."""
        self.payoffs, self.following, self.stages = payoffs, following, len(payoffs)
        self.choices, self.players = np.array(choices, np.int32), len(choices)
        self.widest, self.masks = max(choices), len(set(choices)) > 1
        self.rounds, self.shows_actions = rounds, shows_actions
        self.width = self.stages + (rounds > 1) + shows_actions * sum(choices)
        self.stage, self.played = self.memory["stage"], self.memory["rounds_played"]
        self.last_actions, self.scene = self.memory["last_actions"], scene_copies(self)
        return self.width

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef int i
        if not start_from_scene(self.scene, env):
            self.stage[env] = self.played[env] = 0
            for i in range(self.players):
                self.last_actions[env, i] = -1
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef float* reward = reward_row(step, env)
        cdef int i, action, cell = 0, stage = self.stage[env]
        cdef bint shared = self.payoffs.shape[2] == 1
        for i in range(self.players):
            action = (<const int64_t*>action_row(step, env, i, 0))[0]
            if action >= self.choices[i]:  # masked, and let through by illegal="pass"
                action = 0
            self.last_actions[env, i] = action
            cell = cell * self.choices[i] + action
        for i in range(self.players):
            reward[i] = self.payoffs[stage, cell, 0 if shared else i]
        self.stage[env] = self.following[stage, cell]
        if self.stage[env] or not self.rounds:
            return RUNNING
        self.played[env] = min(self.played[env] + 1, self.rounds)
        return TERMINATED if self.played[env] == self.rounds else RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef float* state = <float*>state_row(frame, env, 0)
        cdef float* out = state + self.stages
        cdef int i
        memset(state, 0, self.width * sizeof(float))
        state[self.stage[env]] = 1
        if self.rounds and self.played[env] == self.rounds and frame.steps[env]:
            memset(alive_row(frame, env), 0, self.players)
        if self.rounds > 1:
            out[0] = <double>self.played[env] / self.rounds
            out += 1
        for i in range(self.players if self.shows_actions else 0):
            if self.last_actions[env, i] >= 0:
                out[self.last_actions[env, i]] = 1
            out += self.choices[i]
        for i in range(self.players):
            memcpy(obs_row(frame, env, i, 0), state, self.width * sizeof(float))
            if self.masks:
                memset(mask_row(frame, env, i), 0, self.widest)
                memset(mask_row(frame, env, i), 1, self.choices[i])
        return 0
