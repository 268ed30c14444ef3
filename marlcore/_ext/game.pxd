# The interface of a compiled game. Provisional: it may change, and MARLCORE_ABI rises when it does.

from libc.stdint cimport int32_t, uint8_t, uint64_t


cdef extern from "marlcore.h" nogil:
    const int MARLCORE_ABI

    ctypedef struct Frame "mc_frame":
        const int32_t* steps  # [env] steps since the reset
        bint is_final

    ctypedef struct Step "mc_step":
        const int32_t* steps  # [env] steps since the reset, not counting this one

    # Rows are C-contiguous, in the dtype of their space. `leaf` counts the arrays of a Dict or
    # Tuple space depth first, in the space's own order; it is 0 for a plain space.
    void* obs_row "mc_obs"(const Frame* frame, Py_ssize_t env, Py_ssize_t agent, Py_ssize_t leaf)
    void* state_row "mc_state"(const Frame* frame, Py_ssize_t env, Py_ssize_t leaf)
    void* info_row "mc_info"(const Frame* frame, Py_ssize_t env, Py_ssize_t entry)
    # Written for each living agent; the engine narrows the masks of the dead and the waiting.
    uint8_t* mask_row "mc_mask"(const Frame* frame, Py_ssize_t env, Py_ssize_t agent)
    # [agent], all 1 on entry: clear the dead.
    uint8_t* alive_row "mc_alive"(const Frame* frame, Py_ssize_t env)
    # [agent], all 0 on entry: a turn-based game sets whoever moves next. Others leave it alone.
    uint8_t* active_row "mc_active"(const Frame* frame, Py_ssize_t env)

    # An active agent's discrete action is in range, and no action is NaN, but a Box action may
    # have any size.
    const void* action_row "mc_action"(
        const Step* step, Py_ssize_t env, Py_ssize_t agent, Py_ssize_t leaf)
    # [agent], all 0 on entry. Set a flag only for an agent that ends before its env does.
    float* reward_row "mc_reward"(const Step* step, Py_ssize_t env)
    uint8_t* terminated_row "mc_terminated"(const Step* step, Py_ssize_t env)
    uint8_t* truncated_row "mc_truncated"(const Step* step, Py_ssize_t env)

    ctypedef struct Rng "mc_rng":
        pass

    uint64_t random_bits "mc_bits"(Rng* rng)
    uint64_t random_below "mc_below"(Rng* rng, uint64_t n)
    double random_uniform "mc_uniform"(Rng* rng, double low, double high)
    double random_normal "mc_normal"(Rng* rng)


# What `step` returns. An ending flags every agent that has had no flag yet.
cdef enum:
    RUNNING = 0
    TERMINATED = 1
    TRUNCATED = 2
    CRASHED = 3  # the simulator lost the episode; `observe` must repeat the last frame


# The attributes must never change: Cython checks their size at import before `checked_abi` can.
cdef class Game:
    cdef readonly Py_ssize_t num_envs
    cdef Rng* rng  # [env]
    cdef dict __dict__

    # Several threads call these at once, each for different envs: write only to `env`'s rows.
    cdef int reset(self, Py_ssize_t env) except -1 nogil
    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil
    # Writes every byte of the env's observations, state and info, those of the dead too. It may
    # be called again for the same frame, so it changes nothing and draws no random number.
    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil
    # By default `statuses[env - start] = step(env)`. A very cheap game can replace it, to use
    # vector instructions across envs. Results must not depend on how the envs are divided.
    cdef int step_many(
        self, Py_ssize_t start, Py_ssize_t stop, const Step* step, int* statuses) except -1 nogil


cdef inline object checked_abi():
    """Put `abi = checked_abi()` in a game's class body: a stale module then fails at import."""
    from marlcore._ext.game import require_abi
    return require_abi(MARLCORE_ABI)
