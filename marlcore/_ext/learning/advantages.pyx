"""Generalised advantage estimates (Schulman et al., 2016) over `[time, env, agent]`."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport uint8_t

from marlcore._ext.arrays cimport plain_array

cnp.import_array()


cdef struct Steps:
    Py_ssize_t length, envs, agents
    const float* reward
    const float* value
    const float* next_value
    const uint8_t* terminated
    const uint8_t* truncated
    const uint8_t* done  # [time, env]
    const uint8_t* valid  # [time, env]
    const uint8_t* active  # NULL unless the game has turns
    const uint8_t* next_active  # likewise; of each step's successor
    float gamma, lam


cdef void estimate(const Steps* steps, float* later, float* out) noexcept nogil:
    """`later`, `[env, agent]`, holds what the following row passes back, and starts as zeros.

    After a row in which the agent moved, that is its advantage. After one in which it waited, it
    is the return from there on, whose rewards belong to the move before, undiscounted. The
    discount falls on the step into a frame in which the agent moves, so the value of a frame in
    which it waits has that discount in it already.
    """
    cdef Py_ssize_t time, env, agent, at, slot, row, stride = steps.envs * steps.agents
    cdef float target, follows
    cdef bint is_last, moves_next
    for time in range(steps.length - 1, -1, -1):
        for env in range(steps.envs):
            row = time * steps.envs + env
            is_last = (
                time == steps.length - 1 or steps.done[row] or not steps.valid[row + steps.envs])
            for agent in range(steps.agents):
                slot = env * steps.agents + agent
                at = time * stride + slot
                if not steps.valid[row]:
                    out[at] = 0
                    continue
                moves_next = steps.active == NULL or steps.next_active[at]
                if steps.terminated[at]:
                    follows = 0
                elif is_last or steps.truncated[at]:
                    follows = steps.next_value[at]
                    if moves_next:
                        follows *= steps.gamma
                elif moves_next:
                    follows = steps.gamma * (steps.next_value[at] + steps.lam * later[slot])
                else:
                    follows = later[slot]
                target = steps.reward[at] + follows
                out[at] = target - steps.value[at]
                later[slot] = out[at] if steps.active == NULL or steps.active[at] else target


def advantages(
    cnp.ndarray reward not None, value, next_value, terminated, truncated, done, valid, active,
    next_active, float gamma, float lam
):
    """Return float32 in the shape of `reward`. The two `active` are None without turns."""
    if reward.ndim != 3:
        raise ValueError(f"reward must be [time, env, agent], not {np.shape(reward)}")
    cdef Py_ssize_t size = cnp.PyArray_SIZE(reward), rows = reward.shape[0] * reward.shape[1]
    cdef list kept = []
    cdef Steps steps
    steps.length, steps.envs, steps.agents = reward.shape[0], reward.shape[1], reward.shape[2]
    steps.gamma, steps.lam = gamma, lam
    steps.reward = <float*>data_of(reward, cnp.NPY_FLOAT32, size, kept)
    steps.value = <float*>data_of(value, cnp.NPY_FLOAT32, size, kept)
    steps.next_value = <float*>data_of(next_value, cnp.NPY_FLOAT32, size, kept)
    steps.terminated = <uint8_t*>data_of(terminated, cnp.NPY_BOOL, size, kept)
    steps.truncated = <uint8_t*>data_of(truncated, cnp.NPY_BOOL, size, kept)
    steps.done = <uint8_t*>data_of(done, cnp.NPY_BOOL, rows, kept)
    steps.valid = <uint8_t*>data_of(valid, cnp.NPY_BOOL, rows, kept)
    steps.active = steps.next_active = NULL
    if active is not None:
        steps.active = <uint8_t*>data_of(active, cnp.NPY_BOOL, size, kept)
        steps.next_active = <uint8_t*>data_of(next_active, cnp.NPY_BOOL, size, kept)
    cdef cnp.ndarray later = np.zeros(steps.envs * steps.agents, np.float32)
    cdef cnp.ndarray out = np.empty(np.shape(reward), np.float32)
    with nogil:
        estimate(&steps, <float*>later.data, <float*>out.data)
    return out


cdef char* data_of(value, int type_num, Py_ssize_t size, list kept) except NULL:
    """Point to the plain form of `value`, which lives as long as `kept`."""
    cdef cnp.ndarray array = plain_array(value, type_num, size)
    kept.append(array)
    return array.data
