cimport cython
from libc.stdint cimport int32_t, uint8_t

from marlcore._ext.game cimport Game


cdef extern from "marlcore.h" nogil:
    ctypedef struct Column "mc_column":
        char* data
        Py_ssize_t stride

    ctypedef struct Place "mc_place":
        Py_ssize_t column, offset

    # Frame and Step again, with the fields that only the engine fills.
    ctypedef struct FullFrame "mc_frame":
        const Column* columns
        const Place* obs
        const Place* masks
        Py_ssize_t leaves, first_state, first_info, agents
        uint8_t* alive
        uint8_t* active
        const int32_t* steps
        bint is_final

    ctypedef struct FullStep "mc_step":
        const Column* columns
        const Place* actions
        Py_ssize_t leaves, agents
        float* reward
        uint8_t* terminated
        uint8_t* truncated
        const int32_t* steps


# The index of each column that the Runner knows by name. The last four count within a frame.
cdef struct Indices:
    Py_ssize_t reward, terminated, truncated, done, timeout, valid, crashed
    Py_ssize_t episode_return, episode_length
    Py_ssize_t command, steps, returns, phase, roles, kept_phase, kept_roles
    Py_ssize_t alive, active, episode_step, shown


# The columns of one call, with the copies that the caller chose for it.
cdef struct Call:
    const Column* columns
    const uint8_t* choices
    FullStep step
    FullFrame live
    FullFrame final


@cython.final
cdef class Runner:
    cdef Game game
    cdef object block
    cdef char* base
    cdef Indices at
    cdef const Py_ssize_t[::1] outcome_columns
    cdef double[:, :, ::1] episode_settings  # [setting, (in use, upcoming), env]
    cdef const Py_ssize_t[:, ::1] table  # [column, (offset, pitch, row bytes)]
    cdef const Py_ssize_t[:, :, ::1] obs_places, mask_places, action_places
    cdef const uint8_t[:, ::1] idle_masks, free_masks  # [agent, action]
    cdef const Py_ssize_t[::1] mask_widths  # [agent]
    cdef const Py_ssize_t[:, ::1] mirrors  # [pair, (output column, its private copy)]
    cdef Py_ssize_t agents, num_envs, frame_size, first_leaf, first_state, first_info
    cdef Py_ssize_t live, final, kept, dirty, choices, pool_size, tile
    cdef int autoreset, step_limit, action_repeat
    cdef bint turn_based, padded, has_masks, game_writes_masks

    cdef int run_rows(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first) except -1 nogil
    cdef void open_frame(self, FullFrame* frame, const Column* columns, bint final) noexcept nogil
    cdef void clear_rows(self, const Call* call, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef int play(self, const Call* call, Py_ssize_t start, Py_ssize_t stop) except -1 nogil
    cdef inline int tick(
        self, const Call* call, Py_ssize_t start, Py_ssize_t stop, int* statuses) except -1 nogil
    cdef int repeat(
        self, const Call* call, Py_ssize_t start, Py_ssize_t stop, int* statuses) except -1 nogil
    cdef inline int32_t transitions(self, int32_t steps) noexcept nogil
    cdef int obey(self, const Call* call, Py_ssize_t env, int command) except -1 nogil
    cdef int begin(self, const Call* call, Py_ssize_t env) except -1 nogil
    cdef int end(self, const Call* call, Py_ssize_t env, int status) except -1 nogil
    cdef int show(self, const FullFrame* frame, Py_ssize_t env, bint over) except -1 nogil
    cdef inline void before_observing(
        self, const FullFrame* frame, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef inline void after_observing(
        self, const FullFrame* frame, Py_ssize_t start, Py_ssize_t stop, bint over) noexcept nogil
    cdef void narrow_masks(self, const FullFrame* frame, Py_ssize_t env, bint over) noexcept nogil
    cdef void repeat_kept(self, const Call* call, Py_ssize_t frame, Py_ssize_t env) noexcept nogil
