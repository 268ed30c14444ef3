"""CartPole-v1. The physics are in cartpole.h."""

from libc.stdint cimport int64_t

from marlcore._ext.game cimport (
    TERMINATED, Frame, Game, Step, action_row, alive_row, checked_abi, obs_row, random_uniform,
    reward_row,
)


cdef extern from "cartpole.h" nogil:
    const double MAX_POSITION, MAX_ANGLE

    ctypedef struct Cart:
        pass

    bint mc_use_avx2()
    bint has_failed(const Cart* cart)
    void advance_carts(Cart* carts, const int64_t* actions, int* failed, Py_ssize_t n, bint avx2)


LIMITS = (MAX_POSITION, MAX_ANGLE)
cdef bint avx2 = mc_use_avx2()


cdef class CartPoleCore(Game):
    cdef double[:, ::1] carts  # [env, 4]: a Cart each
    cdef bint falling_costs

    abi = checked_abi()

    def _configure(self, falling_costs):
        self.carts, self.falling_costs = self.memory["state"], falling_costs

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef int i
        for i in range(4):
            self.carts[env, i] = random_uniform(&self.rng[env], -0.05, 0.05)
        return 0

    cdef int step_many(
        self, Py_ssize_t start, Py_ssize_t stop, const Step* step, int* statuses
    ) except -1 nogil:
        cdef const int64_t* actions = <const int64_t*>action_row(step, start, 0, 0)
        cdef float* rewards = reward_row(step, start)
        cdef Py_ssize_t i
        cdef bint falling_costs = self.falling_costs
        advance_carts(<Cart*>&self.carts[start, 0], actions, statuses, stop - start, avx2)
        for i in range(stop - start):
            rewards[i] = -statuses[i] if falling_costs else 1
            statuses[i] *= TERMINATED
        return 0

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef float* obs = <float*>obs_row(frame, env, 0, 0)
        cdef const double* cart = &self.carts[env, 0]
        cdef int i
        for i in range(4):
            obs[i] = <float>cart[i]
        if has_failed(<const Cart*>cart) and frame.steps[env]:
            alive_row(frame, env)[0] = 0
        return 0
