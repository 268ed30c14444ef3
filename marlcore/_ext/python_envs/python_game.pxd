from libc.stdint cimport int64_t, uint8_t

from marlcore._ext.game cimport Game, Step
from marlcore._ext.python_envs.info_writer cimport InfoWriter


cdef class PythonGame


cdef class Reader:
    cdef readonly object env
    cdef readonly list agents
    cdef Py_ssize_t count
    cdef dict slot_of
    cdef object reset_env, step_env, state_source
    cdef public object map_action, next_seed, next_options, kept_options
    cdef public object spec, protocol, mend_action
    cdef public bint looks_for_masks, needs_state, has_next_options, already_reset
    cdef public bint could_be_multi_agent
    # The env's own time limit, and the step on which a termination is only that limit; or 0.
    cdef public Py_ssize_t own_limit, terminates_at
    # The limit that the user asked for, or 0; and the most steps that an episode has had.
    cdef Py_ssize_t asked_limit, longest
    cdef object on_early_end
    # For each of the env's agents: its slot in the batch, and how its values are moved.
    cdef const Py_ssize_t[::1] places
    cdef list obs_codecs, action_codecs, mask_writers
    cdef object state_codec
    # The current frame, as the env gave it. None stands for zeros, or for "anything is legal".
    cdef list obs
    cdef readonly list masks
    cdef readonly object state
    cdef object env_info, agent_infos
    cdef bint info_due, over
    cdef uint8_t[::1] alive, active, had_mask

    cdef int begin(self, result) except -1
    cdef int advance(self, PythonGame game) except -1
    cdef int wind_up(self) except -1
    cdef int see(self, Py_ssize_t slot, obs, info) except -1
    cdef int review_mask(self, Py_ssize_t slot, bint allows) except -1
    cdef int read_state(self, bint terminated) except -1


cdef class PythonGame(Game):
    cdef readonly list readers
    cdef readonly list objects
    cdef readonly InfoWriter infos
    cdef public dict action_objects
    cdef object layout, before_seeded_reset, state_codec
    cdef tuple shared_codecs
    cdef int64_t[::1] progress
    cdef bint turn_based, is_mixed, is_repeating
    cdef int action_repeat
    cdef int step_limit  # the runner's, or 0
    # The step in progress.
    cdef const Step* rows
    cdef Py_ssize_t env
    cdef Reader reader

    cdef Reader enter(self, Py_ssize_t env, int phase)
    cdef int play(self, Reader reader, Py_ssize_t taken) except -1
    cdef object action(self, Py_ssize_t slot)
    cdef int pay(self, Py_ssize_t slot, reward) except -1
    cdef void flag(self, Py_ssize_t slot, bint terminated, bint truncated) noexcept
    cdef bint truth(self, Py_ssize_t slot, value, str name) except -1
