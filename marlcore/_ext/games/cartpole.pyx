"""The cart and pole of Barto, Sutton and Anderson (1983), with CartPole-v1's constants."""

import numpy as np

from libc.math cimport cos, fabs, sin
from libc.stdint cimport int64_t

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, Frame, Game, Step, action_row, alive_row, checked_abi, obs_row,
    random_uniform, reward_row,
)


cdef extern from *:
    """
    static const double GRAVITY = 9.8, PUSH = 10.0, TICK = 0.02; /* m/s^2, N, s */
    static const double POLE_MASS = 0.1, TOTAL_MASS = 1.1, HALF_POLE = 0.5; /* kg, kg, m */
    static const double MAX_POSITION = 2.4, MAX_ANGLE = 24 * M_PI / 360; /* m, rad */
    """
    const double GRAVITY, PUSH, TICK, POLE_MASS, TOTAL_MASS, HALF_POLE, MAX_POSITION, MAX_ANGLE


LIMITS = (MAX_POSITION, MAX_ANGLE)


cdef struct Cart:
    double position, speed, angle, spin


cdef inline bint has_failed(const Cart* cart) noexcept nogil:
    return (fabs(cart.position) > MAX_POSITION) | (fabs(cart.angle) > MAX_ANGLE)


cdef inline void sine_and_cosine(double angle, double* sine, double* cosine) noexcept nogil:
    """Taylor's series, which is exact to rounding for any angle that an episode reaches."""
    cdef double s = angle * angle, q = s * s
    if s > 0.09:
        sine[0], cosine[0] = sin(angle), cos(angle)
        return
    sine[0] = angle + angle * s * (
        (-1.0 / 6 + s * (1.0 / 120)) + q * (-1.0 / 5040 + s * (1.0 / 362880))
        + q * q * (-1.0 / 39916800 + s * (1.0 / 6227020800.0)))
    cosine[0] = 1 + s * (
        (-1.0 / 2 + s * (1.0 / 24)) + q * (-1.0 / 720 + s * (1.0 / 40320))
        + q * q * (-1.0 / 3628800 + s * (1.0 / 479001600)))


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
        cdef double sine, cosine
        sine_and_cosine(cart.angle, &sine, &cosine)
        cdef double moment = POLE_MASS * HALF_POLE
        cdef double drive = (force + moment * (cart.spin * cart.spin) * sine) * (1 / TOTAL_MASS)
        cdef double spin_rate = (GRAVITY * sine - cosine * drive) / (
            HALF_POLE * (4.0 / 3.0 - (POLE_MASS / TOTAL_MASS) * (cosine * cosine)))
        cart.position += TICK * cart.speed
        cart.speed += TICK * (drive - (moment / TOTAL_MASS) * spin_rate * cosine)
        cart.angle += TICK * cart.spin
        cart.spin += TICK * spin_rate
        reward_row(step, env)[0] = 1
        return RUNNING + (TERMINATED - RUNNING) * has_failed(cart)

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef float* obs = <float*>obs_row(frame, env, 0, 0)
        cdef const double* cart = &self.carts[env, 0]
        cdef int i
        for i in range(4):
            obs[i] = <float>cart[i]
        if has_failed(<const Cart*>cart) and frame.steps[env]:
            alive_row(frame, env)[0] = 0
        return 0
