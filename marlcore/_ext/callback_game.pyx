"""A game whose rules are one C function that Numba has made, or else a Python method.

For each call it fills a table of pointers: to the env's memory, to the constants, to its random
stream, and to each port, which is one array of the actions, the outcome or the frame.
"""

import numpy as np

from marlcore.errors import EnvError

from libc.stdint cimport int64_t, uint8_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, TRUNCATED, Frame, Game, Rng, Step, action_row, active_row, alive_row,
    info_row, mask_row, obs_row, random_below, random_normal, random_uniform, reward_row, state_row,
    terminated_row, truncated_row,
)


cdef extern from "<alloca.h>" nogil:
    void* alloca(size_t size)


# It returns -1 with an exception set, and otherwise whether a step has ended the episode.
ctypedef int (*Entry)(int64_t hook, void** table) noexcept nogil

cdef enum:
    RESET, STEP, OBSERVE, SCRIPTED

cdef enum:
    ACTION, REWARD, TERMINATIONS, TRUNCATIONS, OBS, ALIVE, ACTIVE, MASK, STATE, INFO

cdef enum:
    PORTS_AT = 3

# How an agent has ended in this episode.
cdef enum:
    PLAYING, GONE, JUST_CUT, CUT_WITH_THE_ENV

FIRST_PORT = PORTS_AT
PORT_KINDS = (
    "action", "reward", "terminated", "truncated", "obs", "alive", "active", "mask", "state", "info"
)

# `first_row` indexes the table of rows. A port that is copied lies at `start` in the scratch.
cdef struct Port:
    Py_ssize_t kind, nbytes, start, first_row, rows

cdef struct Row:
    Py_ssize_t slot, leaf, nbytes


cdef double unit(Rng* rng) noexcept nogil:
    return random_uniform(rng, 0, 1)


cdef double normal(Rng* rng) noexcept nogil:
    return random_normal(rng)


cdef int64_t below(Rng* rng, int64_t count) noexcept nogil:
    return random_below(rng, count)


def draw_unit(uint64_t[::1] state):
    return unit(<Rng*>&state[0])


def draw_normal(uint64_t[::1] state):
    return normal(<Rng*>&state[0])


def draw_below(uint64_t[::1] state, int64_t count):
    return below(<Rng*>&state[0], count)


DRAW_ADDRESSES = {
    "draw_unit": <uintptr_t>unit, "draw_normal": <uintptr_t>normal, "draw_below": <uintptr_t>below}


cdef inline char* batch_row(
    Py_ssize_t kind, const void* call, Py_ssize_t env, const Row* row
) noexcept nogil:
    """`call` is the Step or the Frame that a port of this kind belongs to."""
    if kind == ACTION:
        return <char*>action_row(<const Step*>call, env, row.slot, row.leaf)
    elif kind == REWARD:
        return <char*>reward_row(<const Step*>call, env)
    elif kind == TERMINATIONS:
        return <char*>terminated_row(<const Step*>call, env)
    elif kind == TRUNCATIONS:
        return <char*>truncated_row(<const Step*>call, env)
    elif kind == OBS:
        return <char*>obs_row(<const Frame*>call, env, row.slot, row.leaf)
    elif kind == ALIVE:
        return <char*>alive_row(<const Frame*>call, env)
    elif kind == ACTIVE:
        return <char*>active_row(<const Frame*>call, env)
    elif kind == MASK:
        return <char*>mask_row(<const Frame*>call, env, row.slot)
    elif kind == STATE:
        return <char*>state_row(<const Frame*>call, env, row.leaf)
    return <char*>info_row(<const Frame*>call, env, row.leaf)


cdef int reraise() except -1:
    return -1  # the exception is already set on this thread


cdef class CallbackGame(Game):
    """A subclass gives `run_in_python` and `describe_failure`, and calls `connect`."""

    cdef Entry entry  # NULL for a game that runs as Python
    cdef char* records
    cdef char* constants
    cdef char* python_scratch
    cdef const Port* ports
    cdef const Row* rows
    cdef Py_ssize_t record_bytes, port_count, first_of_frame, scratch_bytes, step_limit
    cdef bint is_direct
    cdef uint8_t[:, ::1] endings  # [env, agent]
    cdef object held  # the arrays behind those pointers

    def allocate_flags(self, agents):
        self.endings = self.allocate("agent endings", np.uint8, (agents,))

    def connect(
        self, records, constants, kinds, rows, sizes, starts, first_of_frame, is_direct, step_limit,
        python_scratch,
    ):
        """Describe the ports. Those of the step come first, and then those of the frame."""
        counts = [len(own) for own in rows]
        columns = kinds, sizes, starts[:len(kinds)], np.cumsum(counts) - counts, counts
        port_table = np.ascontiguousarray(np.transpose(columns), np.intp)
        row_table = np.ascontiguousarray(np.concatenate(rows), np.intp)
        self.held = records, constants, port_table, row_table, python_scratch
        self.records, self.record_bytes = <char*><uintptr_t>records.ctypes.data, records.itemsize
        self.constants = <char*><uintptr_t>constants.ctypes.data
        self.ports = <const Port*><uintptr_t>port_table.ctypes.data
        self.rows = <const Row*><uintptr_t>row_table.ctypes.data
        self.port_count, self.first_of_frame = len(kinds), first_of_frame
        self.scratch_bytes, self.step_limit = starts[len(kinds)], step_limit
        self.is_direct = is_direct and python_scratch is None
        if python_scratch is not None:
            self.python_scratch = <char*><uintptr_t>python_scratch.ctypes.data

    def use_entry(self, uintptr_t address):
        self.entry = <Entry>address

    def run_scripted(self, uintptr_t address, Py_ssize_t start, Py_ssize_t stop, list actions):
        """Have that C function fill `actions`, an `[env, ...]` array for each port of them."""
        cdef const Py_ssize_t[::1] data = np.array([own.ctypes.data for own in actions], np.intp)
        cdef void** table = <void**>alloca((PORTS_AT + self.port_count) * sizeof(void*))
        cdef Py_ssize_t env, i
        with nogil:
            for env in range(start, stop):
                for i in range(data.shape[0]):
                    table[PORTS_AT + i] = <char*>data[i] + (env - start) * self.ports[i].nbytes
                self.call(<Entry>address, SCRIPTED, env, table)

    cdef inline int call(self, Entry entry, int hook, Py_ssize_t env, void** table) except -1 nogil:
        table[0] = self.records + env * self.record_bytes
        table[1], table[2] = self.constants, &self.rng[env]
        cdef int result = -1 if entry == NULL else entry(hook, table)
        if result < 0:
            with gil:
                result = self.finish_in_python(hook, env, entry != NULL)
        return result

    cdef int finish_in_python(self, int hook, Py_ssize_t env, bint has_failed) except -1:
        try:
            return reraise() if has_failed else self.run_in_python(hook, env)
        except Exception as error:
            phase = ("reset", "step", None, "call")[hook]
            raise EnvError(self.describe_failure(hook, error), env, phase) from error

    cdef int run(
        self, int hook, Py_ssize_t env, const void* call, Py_ssize_t first, Py_ssize_t stop
    ) except -1 nogil:
        """Run a hook whose ports are `first` to `stop`."""
        cdef void** table = <void**>alloca((PORTS_AT + self.port_count) * sizeof(void*))
        cdef const Port* port
        cdef Py_ssize_t i
        if not self.is_direct:
            return self.run_on_copies(hook, env, call, first, stop, table)
        for i in range(first, stop):
            port = &self.ports[i]
            table[PORTS_AT + i] = batch_row(port.kind, call, env, &self.rows[port.first_row])
            if port.kind == OBS or port.kind >= MASK:  # the Runner has prepared the others
                memset(table[PORTS_AT + i], 0, port.nbytes)
        return self.call(self.entry, hook, env, table)

    cdef int run_on_copies(
        self, int hook, Py_ssize_t env, const void* call, Py_ssize_t first, Py_ssize_t stop,
        void** table,
    ) except -1 nogil:
        """For Python, and for a batch in another layout than the game was written for."""
        cdef char* scratch = self.python_scratch
        cdef const Port* port
        cdef Py_ssize_t i
        cdef int result
        if scratch == NULL:
            scratch = <char*>malloc(self.scratch_bytes)
        if scratch == NULL:
            raise MemoryError()
        try:
            for i in range(first, stop):
                port = &self.ports[i]
                table[PORTS_AT + i] = scratch + port.start
                memset(scratch + port.start, port.kind == ALIVE, port.nbytes)
                if port.kind == ACTION:
                    self.copy_rows(port, call, env, scratch)
            result = self.call(self.entry, hook, env, table)
            for i in range(first, stop):
                if self.ports[i].kind != ACTION:
                    self.copy_rows(&self.ports[i], call, env, scratch)
            return result
        finally:
            if scratch != self.python_scratch:
                free(scratch)

    cdef void copy_rows(
        self, const Port* port, const void* call, Py_ssize_t env, char* scratch
    ) noexcept nogil:
        """Copy actions from the batch to the scratch, and anything else the other way."""
        cdef Py_ssize_t i
        cdef const Row* row
        cdef char* own
        for i in range(port.rows):
            row = &self.rows[port.first_row + i]
            own = scratch + port.start + i * (port.nbytes // port.rows)
            if port.kind == ACTION:
                memcpy(own, batch_row(port.kind, call, env, row), row.nbytes)
            else:
                memcpy(batch_row(port.kind, call, env, row), own, row.nbytes)

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        memset(&self.endings[env, 0], PLAYING, self.endings.shape[1])
        return self.run(RESET, env, NULL, 0, 0)

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        """The episode is over when the rules say so, and when every agent has had a flag."""
        cdef bint is_over = self.run(STEP, env, step, 0, self.first_of_frame)
        cdef const uint8_t* terminated = terminated_row(step, env)
        cdef const uint8_t* truncated = truncated_row(step, env)
        cdef uint8_t* endings = &self.endings[env, 0]
        cdef Py_ssize_t i, playing = 0, cut = 0
        for i in range(self.endings.shape[1]):
            if endings[i] != PLAYING or terminated[i]:
                endings[i] = GONE
            elif truncated[i]:
                endings[i] = JUST_CUT
                cut += 1
            elif is_over:
                endings[i] = GONE
            else:
                playing += 1
        if cut and (not playing or step.steps[env] + 1 == self.step_limit):
            for i in range(self.endings.shape[1]):
                endings[i] += endings[i] == JUST_CUT
        return RUNNING if playing else TRUNCATED if cut and not is_over else TERMINATED

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        """An agent that has had its flag is not alive, unless it was only cut with its env."""
        cdef uint8_t* alive = alive_row(frame, env)
        cdef const uint8_t* endings = &self.endings[env, 0]
        cdef Py_ssize_t i
        self.run(OBSERVE, env, frame, self.first_of_frame, self.port_count)
        for i in range(self.endings.shape[1]):
            alive[i] &= (endings[i] == PLAYING) | (endings[i] == CUT_WITH_THE_ENV)
        return 0
