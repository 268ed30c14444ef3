"""The cart and pole of Barto, Sutton and Anderson (1983), with CartPole-v1's constants."""

import numpy as np

from libc.math cimport M_PI, cos, fabs, sin
from libc.stdint cimport int64_t

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, Frame, Game, Step, action_row, alive_row, checked_abi, obs_row,
    random_uniform, reward_row,
)

cdef double GRAVITY = 9.8  # m/s^2
cdef double POLE_MASS = 0.1, TOTAL_MASS = 1.1  # kg
cdef double HALF_POLE = 0.5  # m
cdef double PUSH = 10.0  # N
cdef double TICK = 0.02  # s
cdef double MAX_POSITION = 2.4, MAX_ANGLE = 24 * M_PI / 360
LIMITS = (MAX_POSITION, MAX_ANGLE)


cdef struct Cart:
    double position, speed, angle, spin


cdef inline bint has_failed(const Cart* cart) noexcept nogil:
    return fabs(cart.position) > MAX_POSITION or fabs(cart.angle) > MAX_ANGLE


cdef class CartPoleCore(Game):
    cdef double[:, ::1] carts  # [env, 4]: a Cart each

    abi = checked_abi()

    def _allocate(self):
        self.carts = self.allocate("state", np.float64, (4,))

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef int i
        for i in range(4):
            self.carts[env, i] = random_uniform(&self.rng[env], -0.05, 0.05)
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef Cart* cart = <Cart*>&self.carts[env, 0]
        cdef double force = PUSH * (2 * (<const int64_t*>action_row(step, env, 0, 0))[0] - 1)
        cdef double sine = sin(cart.angle), cosine = cos(cart.angle)
        cdef double moment = POLE_MASS * HALF_POLE
        cdef double drive = (force + moment * (cart.spin * cart.spin) * sine) / TOTAL_MASS
        cdef double spin_rate = (GRAVITY * sine - cosine * drive) / (
            HALF_POLE * (4.0 / 3.0 - POLE_MASS * (cosine * cosine) / TOTAL_MASS))
        cart.position += TICK * cart.speed
        cart.speed += TICK * (drive - moment * spin_rate * cosine / TOTAL_MASS)
        cart.angle += TICK * cart.spin
        cart.spin += TICK * spin_rate
        reward_row(step, env)[0] = 1
        return TERMINATED if has_failed(cart) else RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef float* obs = <float*>obs_row(frame, env, 0, 0)
        cdef int i
        for i in range(4):
            obs[i] = <float>self.carts[env, i]
        if frame.steps[env] and has_failed(<Cart*>&self.carts[env, 0]):
            alive_row(frame, env)[0] = 0
        return 0
