"""A game whose rules are one C function that was made from Python, or else a Python method.

For each call it fills a table of pointers: first those of `SLOTS`, then one to each port, which is
one array of the actions, the outcome or the frame, and then some for the code's own use.
"""

import numpy as np

from marlcore.errors import EnvError

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, TRUNCATED, Frame, Game, Rng, Step, action_row, active_row, alive_row,
    info_row, mask_row, obs_row, random_below, random_normal, random_uniform, reward_row, state_row,
    terminated_row, truncated_row,
)


cdef extern from "<alloca.h>" nogil:
    void* alloca(size_t size)


cdef extern from "jit/runtime.h" nogil:
    const size_t MC_SCRATCH_BYTES
    enum: MC_LOG_LENGTH

    ctypedef struct mc_collector:
        const int32_t* layouts
        char* arena
        char* scratch
        char* top
        size_t arena_bytes

    int mc_scratch_init()
    char* mc_scratch()
    void mc_scratch_trim(char* start, char* top)
    int mc_collect(mc_collector* collector, char*** log, size_t logged)
    void mc_prefetch(const char* next, size_t stride)
    int mc_must_stop(int64_t* since)


# It returns -1 if the game raised, and otherwise whether a step has ended the episode.
ctypedef int (*Entry)(int64_t hook, void** table) noexcept nogil

cdef enum:
    RESET, STEP, OBSERVE, SCRIPTED

cdef enum:
    ACTION, REWARD, TERMINATIONS, TRUNCATIONS, OBS, ALIVE, ACTIVE, MASK, STATE, INFO

# The start of the table. DETAIL has the values that an error's message needs, and LOG the places
# that the collector must look at.
cdef enum:
    MEMORY, CONSTANTS, STREAM, OBJECTS, GAME, CONSTANTS_END, SCRATCH, SCRATCH_END, TOP
    LOGGED, DEPTH, SINCE, ERROR, PLACE, DETAIL
    LOG = DETAIL + 8
    PORTS_AT = LOG + 32

SLOTS = {
    "memory": MEMORY, "constants": CONSTANTS, "stream": STREAM, "objects": OBJECTS,
    "constants end": CONSTANTS_END, "scratch": SCRATCH, "scratch end": SCRATCH_END, "top": TOP,
    "logged": LOGGED, "depth": DEPTH, "since": SINCE, "error": ERROR, "place": PLACE,
    "detail": DETAIL, "log": LOG,
}
assert PORTS_AT - LOG == MC_LOG_LENGTH
SCRATCH_BYTES = MC_SCRATCH_BYTES
if mc_scratch_init():
    raise MemoryError("no thread-local key is left for the scratch memory of games")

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


cdef int64_t ask_python(void** table, int64_t site, void* values) noexcept with gil:
    return (<object>table[GAME]).answer(site, <uintptr_t>table, <uintptr_t>values)


#: The functions that compiled code calls.
ADDRESSES = {
    "draw_unit": <uintptr_t>unit, "draw_normal": <uintptr_t>normal, "draw_below": <uintptr_t>below,
    "ask_python": <uintptr_t>ask_python, "must_stop": <uintptr_t>mc_must_stop,
}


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


cdef int raise_in(int hook, Py_ssize_t env, str problem, error) except -1:
    raise EnvError(problem, env, ("reset", "step", None, "call")[hook]) from error


cdef class CallbackGame(Game):
    """A subclass calls `connect`, and gives the Python methods that are called here."""

    cdef Entry entry  # NULL for a game that runs as Python
    cdef char* records
    cdef char* constants
    cdef char* constants_end
    cdef char* arenas  # NULL for a game without objects
    cdef const int32_t* layouts
    cdef Py_ssize_t arena_bytes, arena_stride, table_size
    cdef bint needs_scratch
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
        self, records, kinds, rows, sizes, starts, first_of_frame, is_direct, step_limit,
        python_scratch,
    ):
        """Describe the ports. Those of the step come first, and then those of the frame."""
        counts = [len(own) for own in rows]
        columns = kinds, sizes, starts[:len(kinds)], np.cumsum(counts) - counts, counts
        port_table = np.ascontiguousarray(np.transpose(columns), np.intp)
        row_table = np.ascontiguousarray(np.concatenate(rows), np.intp)
        self.held = records, port_table, row_table, python_scratch
        self.records, self.record_bytes = <char*><uintptr_t>records.ctypes.data, records.itemsize
        self.ports = <const Port*><uintptr_t>port_table.ctypes.data
        self.rows = <const Row*><uintptr_t>row_table.ctypes.data
        self.port_count, self.first_of_frame = len(kinds), first_of_frame
        self.table_size = PORTS_AT + self.port_count
        self.scratch_bytes, self.step_limit = starts[len(kinds)], step_limit
        self.is_direct = is_direct and python_scratch is None
        if python_scratch is not None:
            self.python_scratch = <char*><uintptr_t>python_scratch.ctypes.data

    def use_code(self, uintptr_t entry, constants, layouts, table_size, needs_scratch):
        """`constants` is an array of words, whose first block points to the others."""
        self.held = self.held, constants, layouts
        self.entry, self.table_size, self.needs_scratch = <Entry>entry, table_size, needs_scratch
        self.layouts = <const int32_t*><uintptr_t>layouts.ctypes.data
        self.constants = <char*><uintptr_t>constants.ctypes.data + 8
        self.constants_end = self.constants - 8 + <Py_ssize_t>constants.nbytes

    def use_arenas(self, arenas):
        """`arenas` is `[env, words]`. An arena's first block holds the attributes of `self`."""
        self.held = self.held, arenas
        self.arenas, self.arena_stride = <char*><uintptr_t>arenas.ctypes.data, arenas.strides[0]
        self.arena_bytes = arenas[0].nbytes

    def run_scripted(self, uintptr_t entry, Py_ssize_t start, Py_ssize_t stop, list actions):
        """Have that C function fill `actions`, an `[env, ...]` array for each port of them."""
        cdef const Py_ssize_t[::1] data = np.array([own.ctypes.data for own in actions], np.intp)
        cdef void** table = <void**>alloca(self.table_size * sizeof(void*))
        cdef Py_ssize_t env, i
        with nogil:
            for env in range(start, stop):
                for i in range(data.shape[0]):
                    table[PORTS_AT + i] = <char*>data[i] + (env - start) * self.ports[i].nbytes
                self.call(<Entry>entry, SCRIPTED, env, table)

    cdef inline int call(self, Entry entry, int hook, Py_ssize_t env, void** table) except -1 nogil:
        cdef char* scratch = NULL
        if entry == NULL:
            return self.interpret(hook, env)
        table[MEMORY] = self.records + env * self.record_bytes
        table[CONSTANTS], table[CONSTANTS_END] = self.constants, self.constants_end
        table[STREAM], table[GAME] = &self.rng[env], <void*>self
        table[LOGGED] = table[DEPTH] = table[SINCE] = NULL
        if self.needs_scratch:
            scratch = mc_scratch()
            if scratch == NULL:
                raise MemoryError("the addresses for a game's scratch memory cannot be reserved")
            table[SCRATCH_END] = scratch + MC_SCRATCH_BYTES - self.arena_bytes - 8
        if self.arenas != NULL:
            table[OBJECTS] = self.arenas + env * self.arena_stride + 24
            if hook == STEP and env + 1 < self.num_envs:
                mc_prefetch(self.arenas + (env + 1) * self.arena_stride, self.arena_stride)
        table[SCRATCH] = table[TOP] = scratch
        cdef int result = entry(hook, table)
        if result < 0:
            return self.fail(hook, env, table)
        if table[LOGGED] != NULL and self.collect(env, table):
            return self.overflow(hook, env)
        mc_scratch_trim(scratch, <char*>table[TOP])
        return result

    cdef int interpret(self, int hook, Py_ssize_t env) except -1 with gil:
        try:
            return self.run_in_python(hook, env)
        except Exception as error:
            return raise_in(hook, env, self.describe_failure(hook, error, None), error)

    cdef int fail(self, int hook, Py_ssize_t env, void** table) except -1 with gil:
        try:
            error, line = self.failure(<uintptr_t>table)
        finally:
            if table[LOGGED] != NULL and self.collect(env, table):
                self.overflowed(env)
            mc_scratch_trim(<char*>table[SCRATCH], <char*>table[TOP])
        return raise_in(hook, env, self.describe_failure(hook, error, line), error)

    cdef int overflow(self, int hook, Py_ssize_t env) except -1 with gil:
        error = self.overflowed(env)
        return raise_in(hook, env, self.describe_failure(hook, error, ""), error)

    cdef int collect(self, Py_ssize_t env, void** table) noexcept nogil:
        """Move what the env has kept from the scratch to its arena. Return whether that is full."""
        cdef mc_collector collector
        collector.layouts, collector.arena_bytes = self.layouts, self.arena_bytes
        collector.arena = self.arenas + env * self.arena_stride
        collector.scratch, collector.top = <char*>table[SCRATCH], <char*>table[TOP]
        return mc_collect(&collector, <char***>&table[LOG], <size_t>table[LOGGED])

    cdef int run(
        self, int hook, Py_ssize_t env, const void* call, Py_ssize_t first, Py_ssize_t stop
    ) except -1 nogil:
        """Run a hook whose ports are `first` to `stop`."""
        cdef void** table = <void**>alloca(self.table_size * sizeof(void*))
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
